"""The features of a populated store that `features_store.py` times, with their interfaces and their peers."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

import peers
from harness import Row
from timers import WallTimer
from understanding import Store
from understanding.search.lexical_index import update_lexical_index
from understanding.store.workspace import Workspace

if TYPE_CHECKING:
    from peer_pixeltable import ProfileTable

PICTURE_SEARCH_FEATURE = "`search`, in a store with a photo"
POOL_NAME = "best"
ARGUMENT_COUNT = 41
"""The number of calls of a query. The first is not timed."""
MIN_BULK_ITEM_COUNT = 1500
"""A feature that reads the whole store is repeated until it has read this many items."""
CANDIDATE_COUNT = 100

type Call = Callable[[Any], object]


class Query(NamedTuple):
    """One feature, and how to call it through each interface. `{}` in `command` and `route` is the argument."""

    feature: str
    arguments: Sequence[str]
    command: str = ""
    python_call: Call | None = None
    route: str = ""
    body: object = None
    """If it is set, the route takes a POST request."""
    peer_calls: Mapping[str, Call] = {}


@dataclass
class StoreQueries:
    """Lists the queries of `store`, which holds `rows` and `events`. A peer is loaded at its first call."""

    store: Store
    workspace: Workspace
    rows: list[Row]
    events: pl.DataFrame
    search_texts: list[str]
    output_directory: Path
    peer_timer: WallTimer

    def list_queries(self) -> list[Query]:
        """Return every query. Those that change the store are last."""
        return [*self._list_reads(), *self._list_serving(), *self._list_bulk_reads(), *self._list_writes()]

    def list_picture_queries(self) -> list[Query]:
        """Return the queries that take longer if the store has a picture."""
        return [self._create_search(PICTURE_SEARCH_FEATURE, "bm25s, sentence-transformers and SigLIP", {})]

    @cached_property
    def _item_ids(self) -> list[str]:
        return [row["id"] for row in random.Random(0).sample(self.rows, CANDIDATE_COUNT)]

    @cached_property
    def _user_ids(self) -> list[str]:
        return self.events["user_id"].unique(maintain_order=True).to_list()[:ARGUMENT_COUNT]

    @cached_property
    def _pixeltable(self) -> ProfileTable:
        from peer_pixeltable import ProfileTable, start_pixeltable

        start_pixeltable(self.peer_timer)
        return ProfileTable(self.store, self.output_directory)

    @cached_property
    def _search_hybrid(self) -> Call:
        text_vectors = self.store.embeddings(row["id"] for row in self.rows).vectors
        return peers.create_hybrid_search(self.rows, text_vectors, self.store.embeddings(space="picture").vectors)

    @cached_property
    def _recommend_with_implicit(self) -> Call:
        return peers.create_implicit_recommender(self.events)

    def _call_pixeltable(self, method_name: str) -> dict[str, Call]:
        return {"Pixeltable": lambda argument: getattr(self._pixeltable, method_name)(argument)}

    def _create_search(self, feature: str, hybrid_name: str, other_peer_calls: Mapping[str, Call]) -> Query:
        peer_calls = {hybrid_name: lambda text: self._search_hybrid(text), **other_peer_calls}
        texts = self.search_texts[:ARGUMENT_COUNT]
        return Query(feature, texts, "search {}", self.store.search, "/search?q={}", peer_calls=peer_calls)

    def _list_reads(self) -> list[Query]:
        store = self.store
        item_ids = self._item_ids[:ARGUMENT_COUNT]
        profiles = store.query(limit=500)
        node_names = list(dict.fromkeys(node for profile in profiles for node in profile.nodes))[:ARGUMENT_COUNT]
        class_names = [profile.category.path[0] for profile in store.get_many(item_ids) if profile.category]
        repetitions = _list_repetitions(10)
        return [
            Query("`show`", item_ids, "show {}", store.get, "/items/{}", None, self._call_pixeltable("get_profile")),
            Query(
                "`query`: 100 of a category",
                class_names,
                "query --limit 100 --category {}",
                lambda class_name: store.query(category=class_name, limit=100),
                "/items?limit=100&category={}",
                peer_calls=self._call_pixeltable("query_category"),
            ),
            self._create_search("`search`", "bm25s and sentence-transformers", self._call_pixeltable("search_text")),
            Query(
                "`similar`",
                item_ids,
                "similar {}",
                store.similar,
                "/similar/{}",
                peer_calls=self._call_pixeltable("find_similar"),
            ),
            Query("`copies`", item_ids, "copies {}", store.copies),
            Query("100 changes", repetitions, "", lambda _: store.changes(limit=100), "/changes?limit=100"),
            Query("`topics`", repetitions, "topics", lambda _: store.topics(), "/topics"),
            Query("`entity`", node_names, "entity {}", store.entity),
            Query("`review`", repetitions, "review", lambda _: store.review_queue(), "/review"),
            Query("`publishers`", repetitions, "publishers", lambda _: store.publisher_rates()),
            Query("`status`", repetitions, "status"),
            Query("`check-services`", repetitions, "check-services"),
        ]

    def _list_serving(self) -> list[Query]:
        store = self.store
        user_ids = self._user_ids
        candidate_ids = self._item_ids
        repetitions = _list_repetitions(3)
        return [
            Query(
                "`recommend`",
                user_ids,
                "recommend {}",
                store.recommend,
                "/recommend/{}",
                peer_calls={"implicit": lambda user_id: self._recommend_with_implicit(user_id)},
            ),
            Query(
                f"`rank` of {CANDIDATE_COUNT} items",
                user_ids,
                python_call=lambda user_id: store.rank(user_id, candidate_ids),
                route="/rank/{}",
                body=candidate_ids,
            ),
            Query(
                f"`features` of {CANDIDATE_COUNT} items",
                user_ids,
                python_call=lambda user_id: store.features(user_id, candidate_ids),
                route="/features/{}",
                body=candidate_ids,
            ),
            Query("`pool`", repetitions, f"pool {POOL_NAME}", lambda _: store.pool(POOL_NAME), f"/pools/{POOL_NAME}"),
            Query(
                "`probe-queue`",
                repetitions,
                "probe-queue --budget 1000 --dry-run",
                lambda _: store.probe_queue(1000, dry_run=True),
                "/probe-queue?budget=1000",
            ),
            Query("`probe-report`", repetitions, "probe-report", lambda _: store.probe_report(), "/probe-report"),
            Query(
                "`backtest` of 100 requests",
                _list_repetitions(1),
                "backtest --requests 100",
                lambda _: store.backtest(requests=100),
            ),
        ]

    def _list_bulk_reads(self) -> list[Query]:
        directory = self.output_directory
        repetitions = _list_repetitions(max(1, MIN_BULK_ITEM_COUNT // len(self.rows)))

        def create_export(label: str, suffix: str, flag: str, peer_calls: Mapping[str, Call]) -> Query:
            export = partial(self.store.export, embeddings=flag == "--embeddings", flat=flag == "--flat")
            return Query(
                f"`export`: {label}",
                repetitions,
                f"export {flag} --out {directory}/command{{}}.{suffix}",
                lambda name: export(directory / f"python{name}.{suffix}"),
                peer_calls=peer_calls,
            )

        return [
            create_export("JSON Lines", "jsonl", "", self._call_pixeltable("export_json_lines")),
            create_export("CSV", "csv", "", self._call_pixeltable("export_csv")),
            create_export("Parquet with vectors", "parquet", "--embeddings", self._call_pixeltable("export_parquet")),
            create_export("flat Parquet", "parquet", "--flat", {}),
            Query("`read_table`", repetitions, python_call=lambda _: self.store.read_table()),
            Query(
                "Building the lexical index",
                repetitions,
                python_call=lambda _: update_lexical_index(self.workspace, rebuild=True),
                peer_calls={"bm25s": lambda name: peers.build_bm25_index(self.rows).save(directory / f"bm25s{name}")},
            ),
            Query("`export-graph`", repetitions, f"export-graph {directory}/graph{{}}"),
            Query("`features`: the training file", repetitions, f"features --out {directory}/features{{}}.parquet"),
            Query("`backup`", repetitions, f"backup {directory}/backup{{}}"),
            Query("`prune`", repetitions, "prune"),
        ]

    def _list_writes(self) -> list[Query]:
        store = self.store
        item_ids = self._item_ids[:11]
        events = [{"user_id": self._user_ids[0], "item_id": item_id, "click": 1} for item_id in item_ids[:10]]

        def hide_and_unhide(item_id: str) -> None:
            store.hide(item_id)
            store.unhide(item_id)

        return [
            Query(
                "`record_events` of ten events",
                self._user_ids,
                python_call=lambda user_id: store.record_events([event | {"user_id": user_id} for event in events]),
                route="/events",
                body=events,
            ),
            Query("`hide` and `unhide`", item_ids, python_call=hide_and_unhide),
            Query(
                "`moderate`",
                item_ids,
                "moderate {} --status allowed",
                lambda item_id: store.moderate([item_id], "quarantined", by="benchmark"),
            ),
            Query("`reprocess`: queuing an item", item_ids, "reprocess {}", lambda item_id: store.reprocess([item_id])),
            Query("`delete-users`", self._user_ids[:3], "delete-users {}"),
        ]


def _list_repetitions(timed_count: int) -> list[str]:
    """Return the arguments of a query that takes none. They also give each repetition its own output file."""
    return list(map(str, range(timed_count + 1)))
