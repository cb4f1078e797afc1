"""Add the evaluations and decisions of models, the tag rules, and the time and run of each bad row."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "model_evaluations",
        sa.Column("evaluation_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer()),
        sa.Column("document", sa.Text(), nullable=False),
    )
    op.create_table(
        "model_changes",
        sa.Column("evaluation_id", sa.Integer(), primary_key=True),
        sa.Column("item_id", sa.Text(), primary_key=True, index=True),
        sa.Column("old_labels", sa.Text(), nullable=False),
        sa.Column("new_labels", sa.Text(), nullable=False),
    )
    op.create_table(
        "model_decisions",
        sa.Column("task", sa.Text(), primary_key=True),
        sa.Column("version", sa.Integer(), primary_key=True),
        sa.Column("is_promoted", sa.Boolean(), nullable=False),
        sa.Column("made_by", sa.Text()),
        sa.Column("made_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "tag_rules",
        sa.Column("rule_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("key", sa.Text(), nullable=False, unique=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("target_id", sa.Text()),
        sa.Column("target_name", sa.Text()),
        sa.Column("made_by", sa.Text(), nullable=False),
        sa.Column("made_at", sa.Double(), nullable=False),
    )
    op.add_column("row_errors", sa.Column("found_at", sa.Double()))
    op.add_column("row_errors", sa.Column("dag_id", sa.Text()))
    op.add_column("row_errors", sa.Column("run_id", sa.Text()))
    op.add_column("row_errors", sa.Column("dismissed_at", sa.Double()))
    op.create_index("ix_memberships_score", "memberships", ["topic_id", sa.column("score").desc(), "item_id"])
    op.drop_index("ix_profiles_arrival", "profiles")
    arrival_columns = ["arrived_at", "item_id", "kind", "state", "source", "first_level", "confidence", "certainty"]
    op.create_index("ix_profiles_arrival", "profiles", arrival_columns)
