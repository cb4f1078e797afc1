"""Fits the lexicon to the whole catalogue, and links the claims of the triple files and the taxonomy with it.

The lexicon holds what is decided by a majority of items: each node's name, type and aliases.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from sqlalchemy import Connection

from understanding.knowledge.annotations import stream_annotations
from understanding.knowledge.facts import TAXONOMY_CONFIDENCE, StoredClaim, combine_claims, iter_taxonomy_triples
from understanding.knowledge.graph_updates import replace_lexicon_entries, replace_linked_claims, sync_nodes
from understanding.knowledge.homonyms import find_homonyms
from understanding.knowledge.linking import LexiconBuilder, TypedName, link_claim
from understanding.knowledge.short_names import infer_names
from understanding.knowledge.vocabulary import ALIAS, ITEM_LINK, normalize_name, normalize_relation
from understanding.settings import Settings
from understanding.store import graph, graph_queue, lexicon, linked_claims
from understanding.store.graph import Claim
from understanding.store.linked_claims import TAXONOMY_ORIGIN, LinkedClaim
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

MAX_REPORTED_CLAIMS = 50


def fit_lexicon(workspace: Workspace) -> int:
    """Store the changes of the lexicon and of the files' linked claims, and queue the items that they affect.

    Return the number of the files' claims that were left out, because a name in them is ambiguous.
    """
    with workspace.begin_read() as db:
        file_claims = graph.load_file_claims(db)
        builder, taxonomy_claims = _build_lexicon(db, workspace.settings, file_claims)
    _save_lexicon(workspace, builder)

    new_claims = {
        linked_claim
        for claim_id, claim in file_claims
        for linked_claim in link_claim(claim_id, claim, builder.resolve_file_name, {})
    }
    for claim in taxonomy_claims:
        new_claims.update(link_claim(0, claim, lambda name: builder.resolve_file_name(name)[:1], {}))
    _save_curated_claims(workspace, new_claims, builder.list_ambiguous_spellings())

    descriptions_by_id = _describe_ambiguous_claims(file_claims, builder)
    with workspace.begin_read() as db:
        for claim_id, location in graph.load_evidence(db, list(descriptions_by_id)[:MAX_REPORTED_CLAIMS]).items():
            log.warning("%s was left out of the graph: %s", location, descriptions_by_id[claim_id])
    return len(descriptions_by_id)


def _build_lexicon(
    db: Connection, settings: Settings, file_claims: Sequence[StoredClaim]
) -> tuple[LexiconBuilder, list[Claim]]:
    """Return the lexicon and the taxonomy's claims. Memory grows with the number of names, and not of items."""
    mention_counts = Counter[TypedName]()
    tags = set()
    for item in stream_annotations(db):
        mention_counts.update(item.annotations.names)
        tags.update(item.annotations.tags)
    taxonomy_claims = [
        Claim(*triple, TAXONOMY_CONFIDENCE, "", origin=TAXONOMY_ORIGIN)
        for triple in iter_taxonomy_triples(settings, set(map(normalize_name, tags)))
    ]
    mention_counts.update((name, None) for claim in taxonomy_claims for name in (claim.head, claim.tail))
    claims_by_alias = defaultdict(list)
    for _, claim in chain(file_claims, graph.stream_item_claims(db)):
        relation = normalize_relation(claim.relation)
        if relation != ITEM_LINK:
            mention_counts.update([(claim.head, None), (claim.tail, None)])
        if relation == ALIAS:
            claims_by_alias[claim.head, claim.tail].append(claim)
    stated_aliases = [
        alias
        for alias, claims in claims_by_alias.items()
        if combine_claims(claims).confidence >= settings.min_confidence
    ]

    file_names = [name for _, claim in file_claims for name in _list_node_names(claim)]
    inferred_names = infer_names(
        (item.annotations for item in stream_annotations(db) if not item.is_duplicate),
        curated_names={normalize_name(name) for name in chain(file_names, *stated_aliases)},
    )
    homonyms = find_homonyms(claim for _, claim in file_claims)
    aliases = stated_aliases + inferred_names.aliases
    return LexiconBuilder(file_names, mention_counts, aliases, homonyms, inferred_names.organizations), taxonomy_claims


def _list_node_names(claim: Claim) -> list[str]:
    """Return the names in `claim` that are the names of nodes, as opposed to an alias or an item id."""
    relation = normalize_relation(claim.relation)
    if relation == ALIAS:
        return [claim.head]
    if relation == ITEM_LINK:
        return [claim.tail]
    return [claim.head, claim.tail]


def _save_lexicon(workspace: Workspace, builder: LexiconBuilder) -> None:
    unstored_entries = set(builder.iter_entries())
    changed_spellings = set()
    with workspace.begin_read() as db:
        for entry in lexicon.stream_entries(db):
            if entry not in unstored_entries:
                changed_spellings.add(entry.spelling)
            unstored_entries.discard(entry)
    changed_spellings.update(entry.spelling for entry in unstored_entries)
    for spellings in split_into_chunks(sorted(changed_spellings)):
        with workspace.begin_write() as db:
            replace_lexicon_entries(db, spellings, list(builder.iter_entries(spellings)))
    with workspace.begin_write() as db:
        sync_nodes(db, graph.list_nodes_outside_lexicon(db))


def _save_curated_claims(
    workspace: Workspace, new_claims: set[LinkedClaim], ambiguous_spellings: Iterable[str]
) -> None:
    with workspace.begin_read() as db:
        old_claims = linked_claims.load_curated_claims(db)
    changed_claims = old_claims ^ new_claims
    if any(claim.origin != TAXONOMY_ORIGIN for claim in changed_claims):
        with workspace.begin_write() as db:
            graph_queue.enqueue_by_spellings(db, ambiguous_spellings)
    # In this order, a node whose claim has only moved within its file never leaves the graph.
    for claims in split_into_chunks(new_claims - old_claims):
        with workspace.begin_write() as db:
            replace_linked_claims(db, set(), set(claims))
    for claims in split_into_chunks(old_claims - new_claims):
        with workspace.begin_write() as db:
            replace_linked_claims(db, set(claims), set())


def _describe_ambiguous_claims(file_claims: Iterable[StoredClaim], builder: LexiconBuilder) -> dict[int, str]:
    return {
        claim_id: f"{name!r} may be {' or '.join(nodes)}"
        for claim_id, claim in file_claims
        if normalize_relation(claim.relation) not in (ALIAS, ITEM_LINK)
        for name in (claim.head, claim.tail)
        if len(nodes := builder.resolve_file_name(name)) > 1
    }
