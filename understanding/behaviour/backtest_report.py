"""The result of a backtest. The field names are the keys of `backtest --json`."""

from datetime import datetime

from understanding.profile import Record


class ListMetrics(Record):
    """The quality of one method's lists, averaged over the requests."""

    hit_rate: float
    """The share of lists that have an item which the user engaged with next."""
    ndcg: float
    coverage: float
    """The share of the recommendable items that are in any list."""
    new_item_share: float
    """The share of listed items that were less than a day old at the time of the request."""


class SourceContribution(Record):
    """What one recall source contributed. Several sources can retrieve the same item."""

    recall: float
    """The share of requests for which the source retrieved an item that the user engaged with next."""
    list_share: float
    """The share of listed items that the source retrieved."""
    hit_share: float
    """The share of hits that the source retrieved."""
    exclusive_hit_share: float
    """The share of hits that no other source retrieved."""


class BacktestReport(Record):
    """The final lists of `recommend` beside the baselines."""

    request_count: int
    limit: int
    start: datetime | None
    """The start of the replayed period, or None for a backtest on a file of held-out events."""
    models: list[str]
    """The trained model versions that served the requests."""
    methods: dict[str, ListMetrics]
    """By method: `recommend`, `recommend, untrained` if a trained model is active, and each baseline."""
    stages: dict[str, float]
    """The hit rate that remains after each stage of `recommend`, in order."""
    sources: dict[str, SourceContribution]
    warnings: list[str]
