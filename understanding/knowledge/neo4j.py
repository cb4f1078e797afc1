"""Exports the graph as the two CSV files that `neo4j-admin database import` reads."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sqlalchemy import Connection, select

from content_models.atomic_write import write_atomically
from understanding.store.schema import facts, mentions, node_names
from understanding.store.visibility import is_live
from understanding.tables.formulas import escape_formula

NODE_HEADER = (":ID", ":LABEL", "name", "type", "spellings:string[]")
RELATIONSHIP_HEADER = (":START_ID", ":TYPE", ":END_ID", "confidence:float", "support:int")

type CsvRow = Sequence[object]


def export_graph(db: Connection, output_directory: Path) -> None:
    """Write nodes.csv and relationships.csv to `output_directory`, with the accepted facts and the items' mentions.

    Each id has the prefix `node:` or `item:`, so that a node and an item never share one.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    _write_csv(output_directory / "nodes.csv", NODE_HEADER, _iter_node_rows(db))
    _write_csv(output_directory / "relationships.csv", RELATIONSHIP_HEADER, _iter_relationship_rows(db))


def _iter_node_rows(db: Connection) -> Iterator[CsvRow]:
    name_rows = db.execute(select(node_names).order_by(node_names.c.node, node_names.c.spelling))
    for (node, node_type), node_rows in groupby(name_rows, lambda row: (row.node, row.type)):
        spellings = ";".join(row.spelling for row in node_rows)
        yield f"node:{node}", "Entity", node, node_type or "", spellings
    for item_id in db.scalars(select(mentions.c.item_id).where(is_live(mentions.c.item_id)).distinct()):
        yield f"item:{item_id}", "Item", item_id, "", ""


def _iter_relationship_rows(db: Connection) -> Iterator[CsvRow]:
    for fact in db.execute(select(facts).where(facts.c.state == "accepted")):
        yield f"node:{fact.head}", fact.relation, f"node:{fact.tail}", fact.confidence, fact.support
    for mention in db.execute(select(mentions).where(is_live(mentions.c.item_id))):
        yield f"item:{mention.item_id}", "mentions", f"node:{mention.node}", 1, 1


def _write_csv(path: Path, header: CsvRow, rows: Iterable[CsvRow]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(header)
        writer.writerows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
