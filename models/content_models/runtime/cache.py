"""The per-user disk cache of artifacts that are slow to build and safe to delete, and the lock for loading models."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path

import numpy as np
from filelock import FileLock

from content_models.atomic_write import remove_partial_writes, write_atomically
from content_models.errors import ModelUnavailableError
from content_models.runtime.machine import get_cache_directory
from content_models.runtime.worker_threads import raise_if_cancelled

ARRAY_FILE = "array.npy"
MAX_KEY_LENGTH_IN_NAME = 40
MAX_KEY_LENGTH_IN_MESSAGE = 120

# Neither loading with transformers nor exporting with torch is thread-safe.
_loading_lock = threading.RLock()
_loading_observer = ContextVar[Callable[[], AbstractContextManager]]("loading_observer", default=nullcontext)


@contextmanager
def wrap_model_errors(description: str) -> Iterator[None]:
    """Raise any exception of the block as a `ModelUnavailableError` whose message has `description`."""
    try:
        yield
    except ModelUnavailableError:
        raise
    except Exception as error:
        raise ModelUnavailableError(f"cannot prepare {description}: {error}") from error


@contextmanager
def observe_model_loading(create_context: Callable[[], AbstractContextManager]) -> Iterator[None]:
    """Within the block, enter `create_context()` whenever this thread loads or prepares a model."""
    with _loading_observer.set(create_context):
        yield


@contextmanager
def notify_model_loading() -> Iterator[None]:
    """Enter the context that `observe_model_loading` has set, unless an enclosing block already has."""
    with _loading_observer.get()(), _loading_observer.set(nullcontext):
        yield


@contextmanager
def guard_model_loading(description: str) -> Iterator[None]:
    """Hold the process-wide loading lock during the block, and wrap its errors as `wrap_model_errors` does."""
    with notify_model_loading(), _loading_lock, wrap_model_errors(description):
        raise_if_cancelled()
        yield


def cache_loader[**P, R](loader: Callable[P, R]) -> Callable[P, R]:
    """Memoize `loader` as `functools.cache` does, but under a lock, so that concurrent threads load only one copy."""
    memoized_loader = cache(notify_model_loading()(loader))

    @wraps(loader)
    def load_with_lock(*args: P.args, **kwargs: P.kwargs) -> R:
        with _loading_lock:
            return memoized_loader(*args, **kwargs)  # type: ignore[arg-type]

    return load_with_lock


def get_or_create_directory(key: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory of `key`, calling `populate` to fill it if it does not exist.

    Only one process calls `populate`, and the output of an interrupted call is never used. The directory's
    modification time is that of its last use.
    """
    readable_prefix = re.sub(r"\W+", "-", key, flags=re.ASCII)[:MAX_KEY_LENGTH_IN_NAME]
    key_digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    directory = get_cache_directory() / f"{readable_prefix}-{key_digest}"
    if directory.exists():
        with suppress(OSError):  # the cache may be read-only
            os.utime(directory)
        return directory
    with guard_model_loading(key[:MAX_KEY_LENGTH_IN_MESSAGE]), FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            remove_partial_writes(directory)
            with write_atomically(directory) as temporary_directory:
                temporary_directory.mkdir()
                populate(temporary_directory)
    return directory


def get_or_create_array(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the cached array of `key`, memory-mapped and read-only. `compute` is called if it is not cached."""

    def save_array(directory: Path) -> None:
        np.save(directory / ARRAY_FILE, compute())

    return np.asarray(np.load(get_or_create_directory(key, save_array) / ARRAY_FILE, mmap_mode="r"))
