"""The knowledge graph component: the nodes of the graph that an item mentions."""

from pathlib import Path

from understanding.pipeline.component import Component, TaskReference, TextFilter
from understanding.store import schema


class KnowledgeGraphComponent(Component):
    """Has no stage. `understanding.knowledge` computes `nodes` from the whole catalogue."""

    tasks = (
        TaskReference("relations", "understanding.learning.tasks.relations:RelationsTask"),
        TaskReference("links", "understanding.learning.tasks.links:LinksTask"),
    )
    field = "nodes"
    filters = (TextFilter("node", "A node of the knowledge graph.", path="nodes", column=schema.mentions.c.node),)
    template = Path(__file__).with_name("knowledge_graph.html")
