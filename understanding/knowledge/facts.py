"""Derives the facts of the graph from three sources: claims, co-occurring entities, and the taxonomy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from sqlalchemy import Connection

from content_models.graph.triples import Triple
from understanding.knowledge.vocabulary import (
    ALIAS,
    BROADER,
    CO_OCCURS,
    ITEM_LINK,
    SINGLE_VALUED_RELATIONS,
    SYMMETRIC_RELATIONS,
    normalize_name,
    normalize_relation,
)
from understanding.settings import Settings
from understanding.store import linked_claims, node_counts
from understanding.store.graph import Claim, FusedFact
from understanding.store.linked_claims import TAXONOMY_ORIGIN, LinkedClaim
from understanding.store.node_counts import ALL_ITEMS_KEY, CountKey
from understanding.taxonomy.classes import load_taxonomy

MAX_EVIDENCE_CLAIMS = 3
"""How many of its most confident claims a fact refers to."""
TAXONOMY_CONFIDENCE = 0.9
MIN_CO_OCCURRENCE_COUNT = 3
MIN_NPMI = 0.2
"""The exclusive lower bound on the normalized pointwise mutual information of two co-occurring nodes."""
COUNT_PRECISION_BITS = 7
"""The NPMI uses item counts that are rounded up to this many bits, so that most new items rescore no other pair."""

type StoredClaim = tuple[int, Claim]
"""A claim with its id."""


class ScoringRules(NamedTuple):
    """What a fact depends on, besides its own claims and counts."""

    smoothed_item_count: int
    """More than the number of items, so that NPMI is defined for a pair that is in all of them."""
    min_confidence: float
    single_valued_relations: list[str]


class Support(NamedTuple):
    """The combined evidence for one triple. Instances compare in order of precedence."""

    has_file_source: bool
    confidence: float
    source_count: int


def build_scoring_rules(db: Connection, settings: Settings) -> ScoringRules:
    """Return the rules for `settings` and for the items that have been linked."""
    item_count = node_counts.load_counts(db, [ALL_ITEMS_KEY])[ALL_ITEMS_KEY]
    relations = SINGLE_VALUED_RELATIONS | set(map(normalize_relation, settings.single_valued_relations))
    return ScoringRules(_round_count(item_count + 1), settings.min_confidence, sorted(relations))


def _round_count(count: int) -> int:
    step = 2 ** max(0, count.bit_length() - COUNT_PRECISION_BITS)
    return math.ceil(count / step) * step


def combine_claims(claims: Sequence[Claim | LinkedClaim]) -> Support:
    """Combine the `claims` of one triple by noisy-or. Each file or item counts once, with its highest confidence."""
    confidence_by_source: dict[str, float] = {}
    for claim in claims:
        source = claim.origin or f"item {claim.item_id}"
        confidence_by_source[source] = max(confidence_by_source.get(source, 0), claim.confidence)
    error_probability = math.prod(1 - confidence for confidence in sorted(confidence_by_source.values()))
    return Support(
        has_file_source=any(claim.origin for claim in claims),
        confidence=round(1 - error_probability, 3),
        source_count=len(confidence_by_source),
    )


def compute_facts(
    db: Connection, triples: Iterable[Triple], rules: ScoringRules
) -> tuple[set[Triple], list[FusedFact]]:
    """Return `triples` with the triples that compete with them, and the facts that these have now.

    A triple's claims take precedence over the taxonomy and over its counts.
    """
    fact_triples = {triple for triple in triples if triple[1] not in (ALIAS, ITEM_LINK)}
    claims = linked_claims.load_triple_claims(db, fact_triples)
    for relation in rules.single_valued_relations:
        claims |= _load_competing_claims(db, relation, [triple for triple in fact_triples if triple[1] == relation])
    fact_triples.update(claim.triple for claim in claims)

    pairs = [(head, tail) for head, relation, tail in fact_triples if relation == CO_OCCURS]
    all_facts = list(_compute_co_occurrence_facts(db, pairs, rules))
    claims_by_triple = defaultdict(list)
    for claim in claims:
        if claim.origin == TAXONOMY_ORIGIN:
            all_facts.append(FusedFact(*claim.triple, claim.confidence, 1, "accepted", ""))
        else:
            claims_by_triple[claim.triple].append(claim)
    all_facts += _resolve_claimed_facts(claims_by_triple, rules)
    return fact_triples, list({(fact.head, fact.relation, fact.tail): fact for fact in all_facts}.values())


def _load_competing_claims(db: Connection, relation: str, triples: Sequence[Triple]) -> set[LinkedClaim]:
    """Return the claims of the single-valued `relation` that decide the states of `triples`, or depend on them."""
    nodes = {head for head, _, _ in triples}
    if relation not in SYMMETRIC_RELATIONS:
        return linked_claims.load_head_claims(db, nodes, relation)
    nodes.update(tail for _, _, tail in triples)
    claims: set[LinkedClaim] = set()
    visited_nodes: set[str] = set()
    while nodes:
        claims |= linked_claims.load_head_claims(db, nodes, relation)
        claims |= linked_claims.load_tail_claims(db, nodes, relation)
        visited_nodes |= nodes
        nodes = {node for claim in claims for node in (claim.head, claim.tail)} - visited_nodes
    return claims


def _resolve_claimed_facts(
    claims_by_triple: Mapping[Triple, Sequence[LinkedClaim]], rules: ScoringRules
) -> Iterator[FusedFact]:
    """Yield a fact for each triple, in the state accepted, weak or overruled.

    Among the values of a single-valued relation, the accepted one with the highest `Support` overrules the rest.
    """
    support_by_triple = {triple: combine_claims(claims) for triple, claims in claims_by_triple.items()}
    # The inner sort makes the order of triples with equal support deterministic.
    ranked_triples = sorted(sorted(claims_by_triple), key=lambda triple: support_by_triple[triple], reverse=True)
    filled_slots: set[tuple[str, str]] = set()  # each (node, single-valued relation) that has an accepted value
    for triple in ranked_triples:
        head, relation, tail = triple
        support = support_by_triple[triple]
        slots = set()
        if relation in rules.single_valued_relations:
            slots.add((head, relation))
            if relation in SYMMETRIC_RELATIONS:
                slots.add((tail, relation))
        state = "overruled" if slots & filled_slots else _select_state(support.confidence, rules.min_confidence)
        if state == "accepted":
            filled_slots |= slots
        evidence_ids = _format_evidence_ids(claims_by_triple[triple])
        yield FusedFact(head, relation, tail, support.confidence, support.source_count, state, evidence_ids)


def _select_state(confidence: float, min_confidence: float) -> str:
    return "accepted" if confidence >= min_confidence else "weak"


def _format_evidence_ids(claims: Sequence[LinkedClaim]) -> str:
    """Return the ids of the `MAX_EVIDENCE_CLAIMS` most confident of `claims`, separated by spaces."""
    ranked_claims = sorted(claims, key=lambda claim: (-claim.confidence, claim.claim_id))
    return " ".join(str(claim.claim_id) for claim in ranked_claims[:MAX_EVIDENCE_CLAIMS])


def _compute_co_occurrence_facts(db: Connection, pairs: Sequence[CountKey], rules: ScoringRules) -> Iterator[FusedFact]:
    """Yield a `co_occurs` fact for each of `pairs` whose nodes share more items than chance explains.

    A fact's confidence grows with the pair's normalized pointwise mutual information (NPMI) and its number of items.
    """
    counts = node_counts.load_counts(db, {*pairs, *((node, node) for pair in pairs for node in pair)})
    for head, tail in pairs:
        pair_count = counts[head, tail]
        # The rules' count lags during an update, and every fact is then computed again.
        item_count = max(rules.smoothed_item_count, pair_count + 1)
        if pair_count < MIN_CO_OCCURRENCE_COUNT:
            continue
        pmi = math.log(pair_count * item_count / _round_count(counts[head, head]) / _round_count(counts[tail, tail]))
        npmi = pmi / math.log(item_count / pair_count)
        if npmi > MIN_NPMI:
            confidence = round(npmi**0.5 * (1 - 0.5**pair_count), 3)
            state = _select_state(confidence, rules.min_confidence)
            yield FusedFact(head, CO_OCCURS, tail, confidence, pair_count, state, "")


def iter_outdated_pair_triples(db: Connection, count_changes: Mapping[CountKey, tuple[int, int]]) -> Iterator[Triple]:
    """Yield the `co_occurs` triples whose facts depend on `count_changes`, which has old and new counts."""
    recounted_nodes = []
    for (head, tail), (old_count, new_count) in count_changes.items():
        if not tail or max(old_count, new_count) < MIN_CO_OCCURRENCE_COUNT:
            continue
        if head != tail:
            yield head, CO_OCCURS, tail
        elif _round_count(old_count) != _round_count(new_count):
            recounted_nodes.append(head)
    for head, tail in node_counts.list_frequent_pairs(db, recounted_nodes, MIN_CO_OCCURRENCE_COUNT):
        yield head, CO_OCCURS, tail


def iter_taxonomy_triples(settings: Settings, used_tags: Set[str]) -> Iterator[Triple]:
    """Yield `broader` triples from each of the normalized `used_tags` to its class, and from there to the parent."""
    for taxonomy_class in load_taxonomy(settings.taxonomy).classes:
        path = taxonomy_class.path
        terms = (*taxonomy_class.tags, *taxonomy_class.pictures)
        used_names = [name for term in terms for name in (term.name, term.name_en) if normalize_name(name) in used_tags]
        for name in used_names:
            yield name, BROADER, path[-1]
        if len(path) > 1 and (used_names or normalize_name(path[1]) in used_tags):
            yield path[1], BROADER, path[0]
