"""Content understanding for a feed of articles and short videos. `Store` reads what the pipeline concluded."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from understanding.client import Store
    from understanding.profile import Profile
    from understanding.results import Match, Neighbourhood, PoolMember, ProbeReport, ProbeTurn, Recommendation, Topic
    from understanding.store.filter_fields import Range

__all__ = [
    "Match",
    "Neighbourhood",
    "PoolMember",
    "ProbeReport",
    "ProbeTurn",
    "Profile",
    "Range",
    "Recommendation",
    "Store",
    "Topic",
]


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that parsing a DAG or starting the decoder does not load the store."""
    if name not in __all__:
        raise AttributeError(f"module 'understanding' has no attribute {name!r}")
    from understanding import client

    return getattr(client, name)
