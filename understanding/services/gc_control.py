"""Makes Python's cycle collector run less often during bulk work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

BULK_GC_THRESHOLD = 200_000


@contextmanager
def freeze_allocated_objects() -> Iterator[None]:
    """Collect nothing during the block, and then exempt every object from collection. It is for a command's imports."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Raise the collection threshold to BULK_GC_THRESHOLD, unless it is already as high or collection is disabled.

    A batch is many small objects with no cycles. At the default threshold, collection halves an export's speed.
    """
    previous_thresholds = gc.get_threshold()
    if not 0 < previous_thresholds[0] < BULK_GC_THRESHOLD:
        yield
        return
    gc.set_threshold(BULK_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
