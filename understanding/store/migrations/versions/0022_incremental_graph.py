"""Add the tables from which the graph is updated item by item. The next update fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table("graph_queue", sa.Column("item_id", sa.Text(), primary_key=True), sqlite_with_rowid=False)
    op.create_table(
        "lexicon",
        sa.Column("spelling", sa.Text(), primary_key=True),
        sa.Column("node", sa.Text(), primary_key=True, index=True),
        sa.Column("type", sa.Text()),
        sa.Column("is_organization", sa.Boolean(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item_spellings",
        sa.Column("spelling", sa.Text(), primary_key=True),
        sa.Column("item_id", sa.Text(), primary_key=True, index=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "linked_items",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("nodes", sa.Text(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "node_counts",
        sa.Column("pair_key", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("tail", sa.Text(), nullable=False),
        sa.Column("item_count", sa.Integer(), nullable=False),
        sa.Index("ix_node_counts_head", "head", "item_count"),
        sa.Index("ix_node_counts_tail", "tail", "item_count"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "linked_claims",
        sa.Column("triple_key", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("claim_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("relation", sa.Text(), nullable=False),
        sa.Column("tail", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("item_id", sa.Text(), index=True),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Index("ix_linked_claims_head", "head", "relation"),
        sa.Index("ix_linked_claims_tail", "tail", "relation"),
    )
    op.execute("INSERT INTO graph_queue SELECT item_id FROM readings")
    op.execute("INSERT INTO marks SELECT 'annotation count', CAST(count(*) AS TEXT) FROM readings")
