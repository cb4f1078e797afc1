"""Updates the knowledge graph: refits the lexicon when that is due, and links the items that have changed."""

from sqlalchemy import Connection

from understanding.knowledge.annotations import build_fit_record, get_annotation_progress, is_rebuild_due
from understanding.knowledge.graph_updates import apply_scoring_rules, invalidate_facts
from understanding.knowledge.item_links import link_items
from understanding.knowledge.lexicon_fit import fit_lexicon
from understanding.settings import Settings
from understanding.store import graph, graph_queue, topics
from understanding.store.workspace import Workspace
from understanding.taxonomy.classes import BUILT_IN_TAXONOMY_PATH
from understanding.taxonomy.files import compute_file_digest

FUSION_VERSION = 4
ITEMS_PER_BATCH = 500
SNAPSHOT_NAME = "graph"


def compute_graph_fingerprint(db: Connection, settings: Settings) -> list[object]:
    """Return a JSON value that changes with the files' claims, the taxonomy and the graph's settings."""
    return [
        FUSION_VERSION,
        graph.get_file_claims_token(db),
        settings.min_confidence,
        settings.single_valued_relations,
        compute_file_digest(settings.taxonomy or BUILT_IN_TAXONOMY_PATH),
    ]


def update_graph(workspace: Workspace, *, refit: bool = False) -> str:
    """Bring the graph up to date, and return a summary. `refit` fits the lexicon and links every item again."""
    with workspace.begin_read() as db:
        progress = get_annotation_progress(db)
        last_fit = topics.load_snapshot_state(db, SNAPSHOT_NAME)
        fingerprint = compute_graph_fingerprint(db, workspace.settings)
        is_fit_due = refit or last_fit.get("recipe") != fingerprint or is_rebuild_due(db, last_fit)
    if not is_fit_due:
        return f"Graph: {link_queued_items(workspace):,} new or changed items were linked"

    with workspace.begin_write() as db:
        topics.save_snapshot(db, SNAPSHOT_NAME, {})  # The next update repeats an interrupted fit.
        if refit:
            graph_queue.enqueue_all_items(db)
            invalidate_facts(db)
    ambiguous_count = fit_lexicon(workspace)
    with workspace.begin_write() as db:
        topics.save_snapshot(db, SNAPSHOT_NAME, build_fit_record(progress) | {"recipe": fingerprint})
    link_queued_items(workspace)
    with workspace.begin_read() as db:
        node_count, accepted_count, unaccepted_count = graph.count_nodes_and_facts(db)
    summary = f"Graph: {node_count:,} nodes and {accepted_count:,} facts; {unaccepted_count:,} are weak or overruled"
    if ambiguous_count:
        summary += f"; {ambiguous_count:,} rows with an ambiguous name were left out"
    return summary


def link_queued_items(workspace: Workspace) -> int:
    """Empty the graph's queue, one batch in each transaction, and return the number of linked items."""
    linked_count = 0
    while True:
        with workspace.begin_write() as db:
            item_ids = graph_queue.list_queued_ids(db, ITEMS_PER_BATCH)
            if not item_ids:
                break
            link_items(db, item_ids)
        linked_count += len(item_ids)
    apply_scoring_rules(workspace)
    return linked_count
