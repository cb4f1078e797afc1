"""Time the pages in Chromium and the API over HTTP, on a store of generated profiles under `understanding up`."""

import random
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from statistics import median
from urllib.parse import quote

from playwright.sync_api import Page, sync_playwright

from airflow_server import start_airflow
from harness import SEARCH_QUERIES, create_parser, load_text_rows, measure_median_s, run_cli, write_jsonl
from synthetic_store import REAL_ITEM_COUNT, SOURCE_COUNT, multiply_store
from understanding import Store
from understanding.results import Topic
from understanding.services import knowledge
from understanding.store import schema, topics
from understanding.store.workspace import Workspace

PAGE_LOAD_COUNT = 11
LOG_ENTRY_COUNT = 50
AUTHOR_COUNT = 500
HOT_TOPIC_COUNT = 100
HOT_TOPIC_ITEM_COUNT = 10
"""Before the items are copied."""


def generate_store(data_directory: Path, home: Path, item_count: int) -> None:
    """Create a workspace of copies of real titles, with authors, source tags, topics and a graph."""
    rows = [
        {"id": row["id"], "title": row["title"], "tags": row["tags"], "author": f"author{index % AUTHOR_COUNT}"}
        for index, row in enumerate(load_text_rows(data_directory, "toutiao", "train")[:REAL_ITEM_COUNT])
    ]
    home.mkdir(parents=True)
    run_cli(home, "run", write_jsonl(home / "real.jsonl", rows))
    workspace = Workspace(home)
    knowledge.update_topics(workspace)
    knowledge.update_graph(workspace)
    # The titles have no dates, so none of their stories is hot.
    hot_topics = [
        Topic(id=f"hot-{index}", kind="hot", title=rows[index]["title"], words=[]) for index in range(HOT_TOPIC_COUNT)
    ]
    members = Store(workspace).query(limit=HOT_TOPIC_COUNT * HOT_TOPIC_ITEM_COUNT)
    scores = {profile.id: {topic.id: 1.0} for profile, topic in zip(members, cycle(hot_topics))}
    with workspace.begin_write() as db:
        topics.replace_topics(db, topics.HOT_FAMILY, hot_topics)
        topics.replace_memberships(db, topics.HOT_FAMILY, scores)
    workspace.close()
    multiply_store(home, item_count)


def measure_load_ms(page: Page, url: str) -> float:
    """Open `url`, and return the milliseconds until its load event."""
    response = page.goto(url)
    if not (response and response.ok):
        raise SystemExit(f"{url} did not load")
    return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")


def stream_unclaimed_review_paths(workspace: Workspace) -> Iterator[str]:
    """Yield the path of Review after deleting the claims, so that every load builds the queue."""
    for _ in range(PAGE_LOAD_COUNT):
        with workspace.begin_write() as db:
            db.execute(schema.review_claims.delete())
        yield "/review"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("home", type=Path, help="a new directory, or a workspace that this script has generated")
    parser.add_argument("--items", type=int, default=100_000)
    options = parser.parse_args()
    if not options.home.exists():
        generate_store(options.data_directory, options.home, options.items)
    store = Store(options.home)
    item_ids = random.Random(0).sample(store.embeddings().ids, 500)
    node_counts = Counter(node for profile in store.get_many(item_ids) for node in profile.nodes)
    store.record_events(
        [
            {"user_id": f"user{index % PAGE_LOAD_COUNT}", "item_id": item_id, "action": "click"}
            for index, item_id in enumerate(item_ids[:100])
        ]
    )
    for item_id in item_ids[-LOG_ENTRY_COUNT:]:
        store.correct(item_id, by="editor", add_tags=["精选"])
    page_paths = {
        "Browse": ["/"] * PAGE_LOAD_COUNT,
        "Browse a category and a source": [
            f"/?category=体育&source=partner{index % SOURCE_COUNT}" for index in range(PAGE_LOAD_COUNT)
        ],
        "Search": [f"/?q={query}" for query in SEARCH_QUERIES],
        "An item": [f"/item?id={item_id}" for item_id in item_ids[:PAGE_LOAD_COUNT]],
        "An item, with its neighbours in a list": [
            f"/item?id={item_id}&list={quote('/?category=体育')}" for item_id in item_ids[:PAGE_LOAD_COUNT]
        ],
        "Review, claiming new items": stream_unclaimed_review_paths(Workspace(options.home)),
        "Proposed names": ["/review/names"] * PAGE_LOAD_COUNT,
        "Log": ["/log"] * PAGE_LOAD_COUNT,
        "Health": ["/health"] * PAGE_LOAD_COUNT,
        "Models": ["/models"] * PAGE_LOAD_COUNT,
        "Hot topics": ["/topics"] * PAGE_LOAD_COUNT,
        "Long-term topics": ["/topics?kind=long"] * PAGE_LOAD_COUNT,
        "A topic, among the largest": [f"/topic?id={topic.id}" for topic in store.topics()[:PAGE_LOAD_COUNT]],
        "An entity, among the most frequent": [
            f"/entity?name={node}" for node, _ in node_counts.most_common(PAGE_LOAD_COUNT)
        ],
        "Vocabulary: tags": ["/vocabulary"] * PAGE_LOAD_COUNT,
        "Vocabulary: unmapped": ["/vocabulary?view=unmapped"] * PAGE_LOAD_COUNT,
        "A user": [f"/user?id=user{index}" for index in range(PAGE_LOAD_COUNT)],
    }
    api_paths = {
        "a profile": [f"/items/{item_id}" for item_id in item_ids],
        "similar": [f"/similar/{item_id}" for item_id in item_ids[:100]],
        "search": [f"/search?q={query}" for query in SEARCH_QUERIES],
    }
    with start_airflow(options.home) as server, sync_playwright() as playwright:
        # An emulated GPU takes the cores from the server.
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.context.add_cookies([{"name": "_token", "value": server.token, "url": server.airflow.url}])
        print("| Request | Median |\n|---|---|")
        for description, paths in page_paths.items():
            median_ms = median(measure_load_ms(page, f"{server.airflow.url}/understanding{path}") for path in paths)
            print(f"| Page: {description} | {median_ms:.0f} ms |", flush=True)
        page.close()
        for description, paths in api_paths.items():
            print(f"| API: {description} | {1000 * measure_median_s(server.call_api, paths):.2f} ms |")


if __name__ == "__main__":
    main()
