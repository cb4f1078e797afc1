"""Commands that update and query the topics, the tag clusters and the knowledge graph."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from understanding.cli.ingest import report_problems
from understanding.cli.queries import JsonOption, LimitOption, open_store, print_matches

if TYPE_CHECKING:
    from understanding.results import Neighbourhood, Topic

app = Typer()
log = logging.getLogger(__name__)

PRINTED_WORD_COUNT = 10
PRINTED_EVIDENCE_LENGTH = 60


@app.command("knowledge")
def update_knowledge(
    paths: Annotated[
        list[Path] | None, Argument(description="Files of triples. Default: the workspace's graph/.")
    ] = None,
    refit: Annotated[bool, Option("--refit", description="Run every step in full, even if it is not due.")] = False,
) -> None:
    """Import triples, then update topics, tag clusters and the graph, without Airflow."""
    from understanding.services import knowledge
    from understanding.store.workspace import Workspace

    workspace = Workspace()
    report = knowledge.ingest_triples(workspace, paths or ())
    log.info("Files: %s", report)
    for summary in knowledge.run_knowledge_steps(workspace, refit=refit):
        log.info("%s", summary)
    report_problems(report.errors)


@app.command("topics")
def list_topics(
    id: Annotated[str | None, Argument(description="List this topic's items instead.")] = None,
    kind: Annotated[Literal["long", "recent", "hot"] | None, Option(description="Only topics of this kind.")] = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List the topics, hottest and then largest first, or the items of one topic."""
    store = open_store()
    if id:
        print_matches(store.members(id, limit), as_json)
    else:
        _print_topics(store.topics(kind)[:limit], as_json)


@app.command("clusters")
def list_clusters(
    id: Annotated[str | None, Argument(description="List this cluster's items instead.")] = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List the tag clusters, largest first, or the items of one cluster."""
    store = open_store()
    if id:
        print_matches(store.members(id, limit), as_json)
    else:
        _print_topics(store.clusters()[:limit], as_json)


def _print_topics(topics: Sequence[Topic], as_json: bool) -> None:
    from understanding.cli.terminal import print_table

    if as_json:
        for topic in topics:
            print(topic.model_dump_json())
        return
    rows = [(topic.id, topic.items, topic.title, " ".join(topic.words[:PRINTED_WORD_COUNT])) for topic in topics]
    print_table(["id", "items", "title", "words"], rows)


@app.command("entity")
def show_entity(
    name: str,
    hops: Annotated[int, Option(ge=1, le=3, description="The maximum distance of a fact from the node.")] = 1,
    limit: LimitOption = 50,
    unsure: Annotated[bool, Option("--unsure", description="Include weak, overruled and predicted facts.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print the graph's facts about a name or an alias, with their evidence."""
    neighbourhood = open_store().entity(name, hops=hops, limit=limit, unsure=unsure)
    if as_json:
        print(neighbourhood.model_dump_json())
    else:
        _print_neighbourhood(neighbourhood)


def _print_neighbourhood(neighbourhood: Neighbourhood) -> None:
    from understanding.cli.terminal import print_table, strip_control_characters

    heading = f"{neighbourhood.name}  ({neighbourhood.type or 'no type'}, in {neighbourhood.items:,} items)"
    print(strip_control_characters(heading))
    names_by_label = {"also": neighbourhood.aliases, "under": neighbourhood.hypernyms, "like": neighbourhood.similar}
    for label, names in names_by_label.items():
        if names:
            print(strip_control_characters(f"{label:<6} {', '.join(names)}"))
    rows = []
    for fact in neighbourhood.facts:
        evidence = fact.evidence[0].text[:PRINTED_EVIDENCE_LENGTH] if fact.evidence else ""
        rows.append((f"{fact.confidence:.2f}", fact.state, fact.head, fact.relation, fact.tail, evidence))
    print_table(["confidence", "state", "head", "relation", "tail", "evidence"], rows)


@app.command("export-graph")
def export_graph(output_directory: Path) -> None:
    """Write the accepted facts, and the items that mention each node, as CSV for Neo4j's importer."""
    from understanding.knowledge import neo4j
    from understanding.store.workspace import Workspace

    with Workspace(create=False).begin_read() as db:
        neo4j.export_graph(db, output_directory)
    log.info("Wrote nodes.csv and relationships.csv to %s", output_directory)
