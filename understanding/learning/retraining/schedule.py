"""Decides whether a model is due for retraining."""

from typing import NamedTuple

from content_models.durations import SECONDS_PER_HOUR


class DataState(NamedTuple):
    """A summary of the input of a retraining run."""

    configuration: object
    """Values whose change makes retraining due immediately, such as the method."""
    content: object = None
    """A value that changes whenever the training data does."""
    sizes: tuple[int, ...] = ()
    """Counts of the training data. Retraining is due immediately when one has doubled."""
    timestamp: float = 0
    """The time that the interval between runs is measured on, in seconds."""


def is_retraining_due(current: DataState, previous: DataState | None, interval_hours: float = 0) -> bool:
    """Return whether to retrain, given the `previous` state at the last retraining, or None if there was none.

    Retraining is due if the configuration has changed, if the data has doubled, or if the data has changed and
    `interval_hours` have passed.
    """
    if previous is None or current.configuration != previous.configuration:
        return True
    if current.content == previous.content:
        return False
    size_pairs = zip(current.sizes, previous.sizes, strict=True)
    has_doubled = any(size > 0 and size >= 2 * previous_size for size, previous_size in size_pairs)
    return has_doubled or current.timestamp - previous.timestamp >= interval_hours * SECONDS_PER_HOUR
