"""List only the parts of a large S3 bucket in which files have been arriving. S3 cannot list by modification time."""

import heapq
import posixpath
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict

from content_models.durations import SECONDS_PER_HOUR
from understanding.store.remote import get_modification_time

PAGE_SIZE = 1000
"""The most entries that one request lists."""
MIN_OBJECT_COUNT = 5 * PAGE_SIZE
"""A source with fewer objects is always listed whole."""
SECONDS_PER_PAGE = 12
"""The time between two whole listings, for each page that one takes."""
MAX_LISTING_INTERVAL_S = SECONDS_PER_HOUR
MAX_ACTIVE_DIRECTORIES = 8

type Listing = dict[str, dict[str, Any]]
"""The metadata of objects, by `bucket/key`."""


class PolledDirectory(TypedDict):
    """What a whole listing found in a directory that is polled."""

    start_after: str
    """The last name in a directory that fills over half a page, or else ""."""
    subdirectories: list[str]
    """Those that a poll lists, and need not descend into."""


class PollingPlan(TypedDict):
    """The directories under `root` to poll until `expires_at`, when the next whole listing is due."""

    root: str
    expires_at: float
    directories: dict[str, PolledDirectory]


def create_polling_plan(root: str, listing: Listing) -> PollingPlan | None:
    """Return a plan for the directories with the newest objects, and their parents. None if `listing` is small."""
    if len(listing) < MIN_OBJECT_COUNT:
        return None
    names_by_directory: defaultdict[str, set[str]] = defaultdict(set)
    modification_times: defaultdict[str, float] = defaultdict(float)
    for path, metadata in listing.items():
        directory, _, name = path.rpartition("/")
        modification_times[directory] = max(modification_times[directory], get_modification_time(metadata))
        names_by_directory[directory].add(name)
    for directory in modification_times:
        for subdirectory in _list_ancestors(directory, root)[:-1]:
            parent, _, name = subdirectory.rpartition("/")
            names_by_directory[parent].add(f"{name}/")
    active_directories = heapq.nlargest(MAX_ACTIVE_DIRECTORIES, modification_times, key=modification_times.__getitem__)
    directories = {
        directory: _describe_directory(names_by_directory[directory])
        for active_directory in active_directories
        for directory in _list_ancestors(active_directory, root)
    }
    interval_s = min(len(listing) / PAGE_SIZE * SECONDS_PER_PAGE, MAX_LISTING_INTERVAL_S)
    return PollingPlan(root=root, expires_at=time.time() + interval_s, directories=directories)


def _list_ancestors(directory: str, root: str) -> list[str]:
    """Return `directory` and each of its parents, up to and including `root`."""
    ancestors = [directory]
    while len(ancestors[-1]) > len(root):
        ancestors.append(posixpath.dirname(ancestors[-1]))
    return ancestors


def _describe_directory(names: set[str]) -> PolledDirectory:
    start_after = max(names) if len(names) > PAGE_SIZE // 2 else ""
    subdirectories = sorted(name for name in names if name.endswith("/") and name >= start_after)
    return PolledDirectory(start_after=start_after, subdirectories=subdirectories)


def poll_directories(file_system: Any, directories: Mapping[str, PolledDirectory]) -> Listing | None:
    """Return the objects in `directories` and under their new subdirectories. None if one has outgrown a page."""
    listing: Listing = {}
    for directory, state in directories.items():
        objects, subdirectories, is_truncated = list_page(file_system, f"{directory}/", state["start_after"])
        if is_truncated:
            return None
        listing |= objects
        for name in set(subdirectories).difference(state["subdirectories"]):
            listing |= file_system.find(f"{directory}/{name}", detail=True)
    return listing


def list_page(file_system: Any, prefix: str, start_after: str = "") -> tuple[Listing, list[str], bool]:
    """Return the objects and subdirectory names that start with the path `prefix`, and whether there are more."""
    bucket, _, key_prefix = prefix.partition("/")
    page = file_system.call_s3(
        "list_objects_v2",
        Bucket=bucket,
        Prefix=key_prefix,
        Delimiter="/",
        MaxKeys=PAGE_SIZE,
        **({"StartAfter": key_prefix + start_after} if start_after else {}),
    )
    objects = {f"{bucket}/{entry['Key']}": entry | {"size": entry["Size"]} for entry in page.get("Contents", ())}
    subdirectories = [entry["Prefix"].removeprefix(key_prefix) for entry in page.get("CommonPrefixes", ())]
    return objects, subdirectories, page.get("IsTruncated", False)
