"""A disk cache of what is parsed and normalised from a taxonomy or a vocabulary, so that a process starts quickly."""

import hashlib
import inspect
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import opencc
from pydantic_core import from_json, to_json

from content_models.atomic_write import write_atomically
from content_models.runtime.machine import get_cache_directory
from content_models.text import foreign_names

_PARSING_PACKAGES = ("tables", "taxonomy", "text")


@cache
def _compute_code_digest() -> str:
    """Hash the code that parses and normalises, so that no release reads the entries of another."""
    root_directory = Path(__file__).parent.parent
    paths = [path for name in _PARSING_PACKAGES for path in sorted((root_directory / name).glob("*.py"))]
    hasher = hashlib.sha256(f"{opencc.__version__} {unicodedata.unidata_version}".encode())
    for path in (*paths, Path(inspect.getfile(foreign_names))):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def get_or_compute_json(key: str, compute: Callable[[], object]) -> Any:
    """Return the result of `compute` as JSON values, from the cache if it has `key`. The cache may be read-only."""
    digest = hashlib.sha256(f"{_compute_code_digest()} {key}".encode()).hexdigest()
    path = get_cache_directory() / "label-schemas" / f"{digest}.json"
    with suppress(OSError, ValueError):
        return from_json(path.read_bytes())
    content = to_json(compute())
    with suppress(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return from_json(content)
