"""The knowledge workflow: ingests triples, and updates the topics, the tag clusters and the graph.

Each step returns a summary for the log, and does only the work that is due unless `refit` is set. Imports are deferred,
because Airflow imports `KNOWLEDGE_STEPS` whenever it parses the DAGs.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from understanding.knowledge import LOCK_NAME
from understanding.services.steps import Step, run_steps

if TYPE_CHECKING:
    from understanding.feed.ingest import IngestReport
    from understanding.store.workspace import Workspace

_LINKS_SNAPSHOT_NAME = "links"


def ingest_triples(workspace: Workspace, paths: Sequence[Path] = ()) -> IngestReport:
    """Store the triples in the files and directories `paths`.

    With no `paths`, it reads the files in the workspace's `graph/` that are no longer being written.
    """
    from understanding.feed.files import find_input_files
    from understanding.knowledge.triple_files import ingest_triple_files

    inbox = workspace.settings.graph_inbox
    with workspace.acquire_lock(LOCK_NAME):
        input_files = [input_file for path in paths or [inbox] for input_file in find_input_files(path, None, inbox)]
        return ingest_triple_files(workspace, input_files, watch_mode=not paths)


def update_topics(workspace: Workspace, *, refit: bool = False) -> str:
    """Annotate the new and changed items, and then update the hot, long-term and recent topics."""
    from understanding.knowledge import annotations, hot_topics, topics

    with workspace.acquire_lock(LOCK_NAME):
        annotated_count = annotations.annotate_items(workspace)
        hot_topics_summary = hot_topics.update_hot_topics(workspace)
        topics_summary = topics.update_topics(workspace, refit=refit)
    return f"Read {annotated_count:,} new or changed items\n{hot_topics_summary}\n{topics_summary}"


def update_graph(workspace: Workspace, *, refit: bool = False) -> str:
    """Update the graph, and then the tag clusters, whose titles use its hypernyms."""
    from understanding.knowledge import clusters, fusion

    with workspace.acquire_lock(LOCK_NAME):
        graph_summary = fusion.update_graph(workspace, refit=refit)
        clusters_summary = clusters.update_clusters(workspace, refit=refit)
    return f"{graph_summary}\n{clusters_summary}"


def embed_graph(workspace: Workspace, *, refit: bool = False) -> str:
    """Retrain the link model on the graph's accepted facts. A large catalogue reads them only after enough changes."""
    from understanding.knowledge import annotations, fusion
    from understanding.learning.retraining.links import retrain_links
    from understanding.store import models, topics

    settings = workspace.settings
    with workspace.acquire_lock(LOCK_NAME):
        with workspace.begin_read() as db:
            last_fit = topics.load_snapshot_state(db, _LINKS_SNAPSHOT_NAME)
            fit_record = annotations.build_fit_record(annotations.get_annotation_progress(db))
            fit_record["recipe"] = [*fusion.compute_graph_fingerprint(db, settings), settings.links_model]
            last_config = models.get_last_retrained_config(db, settings, "links")
            is_current = last_fit.get("recipe") == fit_record["recipe"] and annotations.is_catalogue_large(db)
            if is_current and not (refit or annotations.is_refit_due(db, last_fit, settings.retrain_hours)):
                return "links: the last training is recent enough"
        summary = retrain_links(workspace, force=refit)
        with workspace.begin_write() as db:
            # A training that was postponed leaves the record as it is, so that the next run tries again.
            if not last_config or last_config != models.get_last_retrained_config(db, settings, "links"):
                topics.save_snapshot(db, _LINKS_SNAPSHOT_NAME, fit_record)
    return summary


KNOWLEDGE_STEPS = (
    Step("update_topics", update_topics, force_run=partial(update_topics, refit=True)),
    Step("update_graph", update_graph, ("update_topics",), force_run=partial(update_graph, refit=True)),
    Step("embed_graph", embed_graph, ("update_graph",), force_run=partial(embed_graph, refit=True), is_training=True),
)
"""The steps that follow `ingest_triples`."""


def run_knowledge_steps(workspace: Workspace, *, refit: bool = False) -> Iterator[str]:
    """Run `KNOWLEDGE_STEPS` in order, and yield each one's summary. `refit` forces every step."""
    yield from run_steps(workspace, KNOWLEDGE_STEPS, force=refit)
