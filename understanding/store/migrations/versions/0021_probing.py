"""Add the history of probe scores, the probing queue's tables, and the pools' candidates and member details.

The next `events` run fills the candidates. The stored scores and pool members are dated to this upgrade.
"""

import time

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    now = time.time()
    op.add_column("probes", sa.Column("scored_at", sa.Double()))
    op.add_column("probes", sa.Column("initial_exposures", sa.BigInteger()))
    op.add_column("probes", sa.Column("realised_at", sa.Double()))
    op.create_index("ix_probes_realised_at", "probes", ["realised_at"])
    op.execute(sa.text("UPDATE probes SET scored_at = :now").bindparams(now=now))
    op.create_table(
        "past_probe_scores",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("scored_at", sa.Double(), primary_key=True),
        sa.Column("replaced_at", sa.Double(), nullable=False, index=True),
        sa.Column("document", sa.Text(), nullable=False),
    )
    op.create_table(
        "probe_candidates",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("dated_at", sa.Double(), nullable=False),
        sa.Column("priority", sa.Double()),
        sa.Index("ix_probe_candidates_date", "dated_at", "item_id"),
        sa.Index("ix_probe_candidates_priority", "priority", "item_id"),
    )
    op.create_table(
        "probe_allocations",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("start_exposures", sa.BigInteger(), nullable=False),
        sa.Column("exposures", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "pool_candidates",
        sa.Column("item_id", sa.Text(), primary_key=True),
        sa.Column("pool", sa.Text(), primary_key=True),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("exposures", sa.BigInteger(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Index("ix_pool_candidates_score", "pool", "score", "item_id"),
        sa.Index("ix_pool_candidates_expiry", "pool", "expires_at"),
    )
    op.add_column("pools", sa.Column("exposures", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("pools", sa.Column("confidence", sa.Double(), nullable=False, server_default="0"))
    op.add_column("pools", sa.Column("expires_at", sa.Double()))
    op.add_column("pools", sa.Column("entered_at", sa.Double()))
    op.create_index("ix_pools_expires_at", "pools", ["expires_at"])
    statement = """UPDATE pools SET entered_at = :now,
        exposures = coalesce((SELECT exposures FROM rates WHERE rates.item_id = pools.item_id), 0)"""
    op.execute(sa.text(statement).bindparams(now=now))
