"""Builds the final list of a request: applies the rules, and reserves positions for interests and for probing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle, islice, zip_longest

from sqlalchemy import Connection

from understanding.behaviour.assembly import assemble_list
from understanding.behaviour.item_cache import ItemCache
from understanding.behaviour.list_slots import ListSlots
from understanding.behaviour.probe_slots import ProbeSampler, create_request_rng, draw_slot_count
from understanding.behaviour.query_cache import QueryCache
from understanding.behaviour.rules import ActiveRules, Rule, build_condition
from understanding.behaviour.scoring import CandidateScorer, ScoredCandidate, ScoringRequest, ScoringResult
from understanding.settings import Settings
from understanding.store import duplicate_groups, engagement
from understanding.store.filters import Condition, Filter
from understanding.store.models import ModelVersion
from understanding.store.staleness import is_fresh

MATCHES_PER_QUERY = 200
"""How many of the newest items of a rule or an interest are cached, and as many with the best rates."""
MAX_CACHED_FILTERS = 2000
CANDIDATES_PER_RULE = 10
"""How many unseen items a pin or a boost adds to the retrieved candidates."""
INTEREST_PERIOD = 3
"""One of this many positions ignores the request's interests, so that the user can discover others."""
MAX_REFILL_COUNT = 5
"""How often further candidates are scored for the positions that caps have left free."""

PINNED_REASON = "pinned"
PROBING_REASON = "probing"


@dataclass(frozen=True)
class ListOptions:
    """What shapes one list besides the scores."""

    rules: ActiveRules
    probe_share: float
    probe_version: ModelVersion | None = None
    """Replaces the active probe model."""
    interests: Sequence[str] = ()
    """Names of tags or classes."""


class ListBuilder:
    """Turns a request into its list, with one scoring pass unless caps leave it short. Not thread-safe."""

    def __init__(self, settings: Settings, item_cache: ItemCache, scorer: CandidateScorer) -> None:
        self._scorer = scorer
        self._item_cache = item_cache
        self._probe_sampler = ProbeSampler(settings, item_cache)
        self._match_cache = QueryCache[str](MAX_CACHED_FILTERS)

    def build_list(
        self, db: Connection, request: ScoringRequest, limit: int, options: ListOptions
    ) -> tuple[list[ScoredCandidate], ScoringResult]:
        """Return the list, and the scored candidates. A block overrides a pin, and a pin overrides a cap."""
        rules = options.rules
        request = replace(request, item_filter=rules.exclude_blocked(request.item_filter))
        rng = create_request_rng(request)
        probe_count = draw_slot_count(options.probe_share, limit, rng)
        probe_sample = self._probe_sampler.sample_items(db, request, probe_count, rng) if probe_count else {}
        ids_by_pin = {pin: self._find_rule_ids(db, request, pin) for pin in rules.pins}
        ids_by_interest = self._find_interest_ids(db, request, options.interests, limit)
        boosted_ids = [self._find_rule_ids(db, request, rule) for rule in rules.boosts if rule.settings.factor > 1]
        extra_ids = chain(*ids_by_pin.values(), *ids_by_interest.values(), *boosted_ids)
        extra_candidates = dict.fromkeys(extra_ids, "selected for you") | dict.fromkeys(probe_sample, "new")
        result = self._score_candidates(db, replace(request, extra_candidates=extra_candidates), limit, rules)

        slots = ListSlots(limit, rules.caps)
        for pin, item_ids in ids_by_pin.items():
            _fill_pinned_slots(slots, pin, item_ids, result.candidates)
        preferred = [candidate for candidate in result.candidates if not candidate.is_avoided]
        outranked = preferred[limit:]  # the others need no reserved position, which could only move them down
        probes = self._probe_sampler.order_candidates(db, request, outranked, probe_sample, options.probe_version, rng)
        _fill_probe_slots(slots, probes, probe_count)
        _fill_interest_slots(slots, ids_by_interest, preferred)
        _fill_ranked_slots(slots, result.candidates, rules)
        self._fill_remaining_slots(db, request, slots, rules)
        return slots.list_candidates(), result

    def _score_candidates(
        self, db: Connection, request: ScoringRequest, limit: int, rules: ActiveRules
    ) -> ScoringResult:
        result = self._scorer.score_candidates(db, request, limit)
        if not rules.boosts:
            return result
        candidates = [
            candidate._replace(score=rules.boost_score(candidate.item, candidate.score))
            for candidate in result.candidates
        ]
        return result._replace(candidates=sorted(candidates, key=lambda candidate: -candidate.score))

    def _fill_remaining_slots(
        self, db: Connection, request: ScoringRequest, slots: ListSlots, rules: ActiveRules
    ) -> None:
        """Fill the free positions with items from outside the groups that have reached their cap."""
        excluded_groups: list[tuple[Condition, ...]] = []
        for _ in range(MAX_REFILL_COUNT):
            full_groups = slots.list_full_groups()
            if not slots.list_free_indices() or full_groups == excluded_groups:
                return
            excluded_groups = full_groups
            refill_request = replace(
                request,
                item_filter=replace(request.item_filter, exclusions=(*request.item_filter.exclusions, *full_groups)),
                excluded_ids={*request.excluded_ids, *slots.item_ids},
            )
            _fill_ranked_slots(slots, self._score_candidates(db, refill_request, slots.size, rules).candidates, rules)

    def _find_rule_ids(self, db: Connection, request: ScoringRequest, rule: Rule) -> list[str]:
        """Return the ids that a pin lists, in order and with canonical items for duplicates, or else unseen matches."""
        item_ids = rule.settings.item
        if item_ids and rule.settings.action == "pin" and len(rule.selector.conditions) == 1:
            canonical_ids = duplicate_groups.get_canonical_ids(db, item_ids)
            return [canonical_ids.get(item_id) or item_id for item_id in item_ids]
        return list(islice(self._iter_unseen_matches(db, request, rule.selector), CANDIDATES_PER_RULE))

    def _find_interest_ids(
        self, db: Connection, request: ScoringRequest, interests: Sequence[str], limit: int
    ) -> dict[str, list[str]]:
        """Return unseen items of the class or the tag that each of `interests` names, for a list of `limit` items."""
        ids_by_interest: dict[str, list[str]] = {}
        for interest in interests:
            match_count = min(limit, math.ceil(2 * limit / len(interests)))
            for field_name in ("category", "tag"):
                selector = Filter((build_condition(field_name, [interest]),))
                item_ids = islice(self._iter_unseen_matches(db, request, selector), match_count)
                ids_by_interest.setdefault(interest, []).extend(item_ids)
        return ids_by_interest

    def _iter_unseen_matches(self, db: Connection, request: ScoringRequest, selector: Filter) -> Iterator[str]:
        """Yield items that match `selector` and the request's filter, as of the cached query."""
        item_filter = replace(request.item_filter, conditions=request.item_filter.conditions + selector.conditions)
        eligibility = request.build_eligibility(self._item_cache.get_content_index(db))
        query_matches = partial(_query_matches, db, item_filter, eligibility.request_time)
        item_ids = filter(eligibility.allows_item, self._match_cache.get_rows(item_filter, query_matches))
        return (item_id for item_id in item_ids if item_id not in request.seen_ids)


def _query_matches(db: Connection, item_filter: Filter, request_time: float) -> list[str]:
    """Return distinct fresh recommendable items that match `item_filter`. The best rated and the newest alternate."""
    id_query = engagement.select_recommendable_ids(item_filter).where(is_fresh(request_time))
    queries = (engagement.order_by_engagement(id_query), engagement.order_by_date(id_query))
    rankings = [db.scalars(query.limit(MATCHES_PER_QUERY)).all() for query in queries]
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*rankings)))))


def _fill_pinned_slots(
    slots: ListSlots, pin: Rule, item_ids: Sequence[str], candidates: Sequence[ScoredCandidate]
) -> None:
    """Put the items that `pin` lists, or else its best match, at the first free indices from its position on."""
    candidates_by_id = {candidate.item.profile.id: candidate for candidate in candidates}
    free_indices = [index for index in slots.list_free_indices() if index >= pin.settings.position - 1]
    if pin.settings.item:
        matches = [candidates_by_id[item_id] for item_id in item_ids if item_id in candidates_by_id]
    else:
        matches = [candidate for candidate in candidates if pin.matches_item(candidate.item)]
        free_indices = free_indices[:1]
    queue = (candidate._replace(reason=PINNED_REASON) for candidate in matches)
    for index in free_indices:
        slots.fill_index(index, queue, obeys_caps=False)


def _fill_probe_slots(slots: ListSlots, probes: Sequence[ScoredCandidate], probe_count: int) -> None:
    """Spread up to `probe_count` of `probes` evenly over the free indices, ending with the last."""
    free_indices = slots.list_free_indices()
    probe_count = min(probe_count, len(free_indices))
    queue = (candidate._replace(reason=PROBING_REASON) for candidate in probes)
    for probe_number in range(1, probe_count + 1):
        slots.fill_index(free_indices[probe_number * len(free_indices) // probe_count - 1], queue)


def _fill_interest_slots(
    slots: ListSlots, ids_by_interest: dict[str, list[str]], candidates: Sequence[ScoredCandidate]
) -> None:
    """Let the interests take turns at the free indices, except at every `INTEREST_PERIOD`-th."""
    queues = []
    for interest, item_ids in ids_by_interest.items():
        reason = f"matches your interest in {interest}"
        matches = [candidate for candidate in candidates if candidate.item.profile.id in item_ids]
        queues.append(iter([candidate._replace(reason=reason) for candidate in assemble_list(matches, len(matches))]))
    turns = cycle(queues)
    for index in slots.list_free_indices():
        if (index + 1) % INTEREST_PERIOD:
            for queue in islice(turns, len(queues)):
                if slots.fill_index(index, queue):
                    break


def _fill_ranked_slots(slots: ListSlots, candidates: Sequence[ScoredCandidate], rules: ActiveRules) -> None:
    """Fill the free indices with the best diverse `candidates`."""
    free_indices = slots.list_free_indices()
    remaining = [candidate for candidate in candidates if candidate.item.profile.id not in slots.item_ids]
    queue = iter(assemble_list(remaining, len(remaining) if rules.caps else len(free_indices)))
    for index in free_indices:
        slots.fill_index(index, queue)
