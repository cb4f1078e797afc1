"""Loads what the graph knows about one node: its facts, aliases, hypernyms and predicted links."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, func, select

from content_models.graph.links.model import LinkPredictor
from content_models.model_directory import ModelDirectory
from understanding.errors import Message, UserError
from understanding.knowledge.ontology import find_ancestors
from understanding.knowledge.vocabulary import CO_OCCURS, HYPERNYM_RELATIONS, collapse_whitespace, normalize_name
from understanding.results import Fact, Neighbourhood
from understanding.settings import Settings
from understanding.store import graph, models
from understanding.store.graph import FusedFact
from understanding.store.schema import facts, mentions, node_names
from understanding.store.visibility import is_live

SIMILAR_NODE_COUNT = 5
PREDICTED_LINK_COUNT = 3
MIN_LINK_PROBABILITY = 0.3


def load_neighbourhood(
    db: Connection, settings: Settings, name: str, max_hops: int, limit: int, include_unaccepted: bool
) -> Neighbourhood:
    """Return the node that has the name or alias `name`, with up to `limit` stored facts within `max_hops` of it.

    `include_unaccepted` adds weak and overruled facts, and the facts that the link model predicts.
    """
    node = _resolve_node(db, name)
    stored_facts = _collect_facts(db, node, max_hops, limit, include_unaccepted)
    listed_facts = graph.attach_evidence(db, stored_facts)
    similar_nodes: list[str] = []
    version = models.get_active_version(db, settings, "links")
    if version.version != models.STARTER_VERSION:
        predictor = _load_link_predictor(version.directory)
        similar_nodes = _filter_existing_nodes(db, predictor.find_similar_entities(node, SIMILAR_NODE_COUNT))
        if include_unaccepted:
            listed_facts += _predict_facts(db, predictor, node, stored_facts)
    name_rows = db.execute(select(node_names.c.spelling, node_names.c.type).where(node_names.c.node == node)).all()
    parent_query = select(facts.c.tail).where(facts.c.relation.in_(HYPERNYM_RELATIONS), facts.c.state == "accepted")
    hypernyms = find_ancestors(node, lambda child: db.scalars(parent_query.where(facts.c.head == child)))
    return Neighbourhood(
        name=node,
        type=name_rows[0].type,
        aliases=sorted(row.spelling for row in name_rows if row.spelling != normalize_name(node)),
        hypernyms=list(hypernyms),
        items=db.scalar(select(func.count()).where(mentions.c.node == node, is_live(mentions.c.item_id))) or 0,
        facts=listed_facts,
        similar=similar_nodes,
    )


def _resolve_node(db: Connection, name: str) -> str:
    """Return the node that `name` refers to. Raise `UserError` if there is none or more than one."""
    spelling = normalize_name(collapse_whitespace(name))
    nodes = sorted(db.scalars(select(node_names.c.node).where(node_names.c.spelling == spelling)))
    if not nodes:
        raise UserError(Message("The graph has no node %(name)r", name=name))
    if exact_nodes := [node for node in nodes if normalize_name(node) == spelling]:
        return exact_nodes[0]
    if len(nodes) > 1:
        raise UserError(Message("The name %(name)r is ambiguous; pass %(nodes)s", name=name, nodes=" or ".join(nodes)))
    return nodes[0]


def _collect_facts(
    db: Connection, start_node: str, max_hops: int, limit: int, include_unaccepted: bool
) -> list[FusedFact]:
    """Return up to `limit` facts within `max_hops` of `start_node`, in breadth-first order."""
    hops_by_node = {start_node: 0}
    pending_nodes = deque([start_node])
    facts_by_triple: dict[tuple[str, str, str], FusedFact] = {}
    while pending_nodes and len(facts_by_triple) < limit:
        node = pending_nodes.popleft()
        if hops_by_node[node] >= max_hops:
            break
        for fact in graph.list_node_facts(db, node, limit, include_unaccepted=include_unaccepted):
            facts_by_triple[fact.head, fact.relation, fact.tail] = fact
            for neighbour in (fact.head, fact.tail):
                if neighbour not in hops_by_node:
                    hops_by_node[neighbour] = hops_by_node[node] + 1
                    pending_nodes.append(neighbour)
    return list(facts_by_triple.values())[:limit]


@lru_cache(maxsize=1)
def _load_link_predictor(model_directory: ModelDirectory) -> LinkPredictor:
    return LinkPredictor(model_directory)


def _filter_existing_nodes(db: Connection, nodes: Sequence[str]) -> list[str]:
    """Return those of `nodes` that are in the graph. The link model may know nodes that have since been removed."""
    existing_nodes = graph.find_nodes(db, nodes)
    return [node for node in nodes if node in existing_nodes]


def _predict_facts(
    db: Connection, predictor: LinkPredictor, node: str, stored_facts: Sequence[FusedFact]
) -> list[Fact]:
    """Return the most probable new tails for the relations that have `node` as their head in `stored_facts`."""
    relations = sorted({fact.relation for fact in stored_facts if fact.head == node} - {CO_OCCURS})
    predictions = predictor.predict_links(node, relations, PREDICTED_LINK_COUNT)
    existing_tails = _filter_existing_nodes(db, [tail for _, tail, _ in predictions])
    return [
        Fact(head=node, relation=relation, tail=tail, confidence=probability, support=0, state="predicted")
        for relation, tail, probability in predictions
        if probability >= MIN_LINK_PROBABILITY and tail in existing_tails
    ]
