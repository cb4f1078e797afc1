"""Add the log of editors' actions, and their claims on the items in the review queue."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "actions",
        sa.Column("action_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("details", sa.Text(), nullable=False),
        sa.Column("item_count", sa.Integer(), nullable=False),
        sa.Column("made_by", sa.Text(), nullable=False),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.Column("undone_at", sa.Double()),
        sa.Column("undone_by", sa.Text()),
    )
    op.create_index("ix_actions_editor", "actions", ["made_by", "made_at"])
    op.create_table(
        "action_items",
        sa.Column("action_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("item_id", sa.Text(), primary_key=True),
    )
    op.create_index("ix_action_items_item_id", "action_items", ["item_id"])
    op.add_column("corrections", sa.Column("action_id", sa.Integer()))
    op.create_index("ix_corrections_action_id", "corrections", ["action_id"])
    op.create_table(
        "review_claims",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("editor", sa.Text(), primary_key=True),
        sa.Column("is_skipped", sa.Boolean(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
