"""Score `Store.search` on the `dev` queries beside BM25, and time it in a large store.

Only the stages that make vectors and duplicate groups run, unless `--all-stages` is given. A workspace in
`--work-directory` is reused, and is embedded again only if the encoder has changed.
"""

import json
import math
import random
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import mean, median, quantiles
from unittest import mock

import understanding
from content_models.text.passage import split_words
from harness import Row, create_parser, create_work_directory, load_text_rows, write_feed
from synthetic_store import multiply_store
from understanding import Store
from understanding.pipeline.registry import load_stage_types

ARTICLE_DATASET = "cmrc2018_retrieval"
TITLE_DATASET = "qbqtc_retrieval"
TASKS = (ARTICLE_DATASET, TITLE_DATASET, "names", "latency")
REQUIRED_TEXT_STAGES = ("embedding", "duplicates")
SAMPLE_DIRECTORY = Path(understanding.__file__).parent / "sample"
RESULT_COUNT = 10
NAME_COUNT = 100
NAME_LENGTH = 3
PERSON_POS_TAG = "nr"
TIMED_QUERY_COUNT = 200
BM25_K1 = 1.2
BM25_B = 0.75


def list_character_terms(text: str) -> list[str]:
    """Return the letters and digits of `text`, and their pairs."""
    characters = [character for character in text.lower() if character.isalnum()]
    return characters + list(map("".join, pairwise(characters)))


class CharacterBm25:
    """The baseline: BM25 on the terms of `list_character_terms`."""

    def __init__(self, rows: Sequence[Row]) -> None:
        terms_by_id = {row["id"]: list_character_terms(row["title"] + row["body"]) for row in rows}
        mean_length = mean(map(len, terms_by_id.values()))
        self._item_count = len(rows)
        self._postings: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for item_id, terms in terms_by_id.items():
            length_norm = BM25_K1 * (1 - BM25_B + BM25_B * len(terms) / mean_length)
            for term, count in Counter(terms).items():
                self._postings[term][item_id] = count / (count + length_norm)

    def search_ids(self, text: str) -> list[str]:
        """Return the ids of the best items for `text`."""
        scores: Counter[str] = Counter()
        for term in dict.fromkeys(list_character_terms(text)):
            weights_by_id = self._postings[term]
            idf = math.log(1 + (self._item_count - len(weights_by_id) + 0.5) / (len(weights_by_id) + 0.5))
            for item_id, weight in weights_by_id.items():
                scores[item_id] += idf * weight
        return [item_id for item_id, _ in scores.most_common(RESULT_COUNT)]


def compute_mrr(search_ids: Callable[[str], list[str]], queries: Sequence[Row]) -> float:
    """Return the mean reciprocal rank of the first relevant id that `search_ids` returns for each of `queries`."""
    reciprocal_ranks = []
    for query in queries:
        ranks = (rank for rank, item_id in enumerate(search_ids(query["query"]), 1) if item_id in query["relevant"])
        reciprocal_ranks.append(1 / next(ranks, math.inf))
    return mean(reciprocal_ranks)


def format_scores(home: Path, corpus: Sequence[Row], queries: Sequence[Row]) -> str:
    """Return the table cells with the MRR of the store at `home` and that of the baseline."""
    store = Store(home)
    search_mrr = compute_mrr(lambda text: [match.id for match in store.search(text, RESULT_COUNT)], queries)
    return f"{search_mrr:.3f} | {compute_mrr(CharacterBm25(corpus).search_ids, queries):.3f}"


def build_name_queries(corpus: Sequence[Row]) -> list[Row]:
    """Return queries for words that Jieba tags as a person's name, and that only one body and no title has."""
    names = {word.text for row in corpus for word in split_words(row["body"]) if word.pos_tag == PERSON_POS_TAG}
    all_titles = "\n".join(row["title"] for row in corpus)
    candidate_names = sorted(name for name in names if len(name) == NAME_LENGTH and name not in all_titles)
    random.Random(0).shuffle(candidate_names)
    queries = [
        {"query": name, "relevant": [row["id"] for row in corpus if name in row["body"]]} for name in candidate_names
    ]
    return [query for query in queries if len(query["relevant"]) == 1][:NAME_COUNT]


def add_sample_videos(home: Path) -> None:
    """Process the videos of the sample feed in the workspace at `home`."""
    rows = map(json.loads, (SAMPLE_DIRECTORY / "feed.jsonl").read_text(encoding="utf-8").splitlines())
    video_rows = [row | {"video": SAMPLE_DIRECTORY / row["video"]} for row in rows if "video" in row]
    Store(home).run(write_feed(home.parent / "videos", video_rows))


def format_latency(home: Path, queries: Sequence[Row]) -> str:
    """Return the median and 95th percentile of a warm search's wall time and CPU time."""
    store = Store(home)
    store.search(queries[-1]["query"])
    durations_ms = defaultdict(list)
    for query in queries[:TIMED_QUERY_COUNT]:
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        store.search(query["query"])
        durations_ms["wall"].append(1000 * (time.perf_counter() - wall_start))
        durations_ms["CPU"].append(1000 * (time.process_time() - cpu_start))
    return "; ".join(
        f"{clock} {median(values):.1f} ms, p95 {quantiles(values, n=20)[-1]:.1f} ms"
        for clock, values in durations_ms.items()
    )


@contextmanager
def disable_optional_stages(*, keep_all: bool) -> Iterator[None]:
    """Disable the text stages that are not in REQUIRED_TEXT_STAGES, unless `keep_all` is set."""
    with ExitStack() as stack:
        for stage_type in load_stage_types():
            if not (keep_all or stage_type.pass_name != "text" or stage_type.name in REQUIRED_TEXT_STAGES):
                stack.enter_context(mock.patch.object(stage_type, "off", return_value="not needed"))
        yield


def run_task(task: str, data_directory: Path, work_directory: Path, item_count: int) -> str:
    """Prepare the workspace of `task`, and return the cells of its table row."""
    dataset = {"names": ARTICLE_DATASET, "latency": TITLE_DATASET}.get(task, task)
    corpus = load_text_rows(data_directory, dataset, "corpus")
    queries = load_text_rows(data_directory, dataset)
    dataset_home = work_directory / dataset / "home"
    with Store(dataset_home) as store:
        store.run(write_feed(dataset_home.parent, corpus))
    home = work_directory / task / "home"
    if task == "names":
        shutil.rmtree(home, ignore_errors=True)
        add_sample_videos(shutil.copytree(dataset_home, home))
        queries = build_name_queries(corpus)
    if task == "latency":
        shutil.rmtree(home, ignore_errors=True)
        multiply_store(shutil.copytree(dataset_home, home), item_count)
        return f"{format_latency(home, queries)} |"
    return format_scores(home, corpus, queries)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("tasks", nargs="*", choices=TASKS, help="by default, all")
    parser.add_argument("--work-directory", type=Path)
    parser.add_argument("--all-stages", action="store_true")
    parser.add_argument("--items", type=int, default=100_000, help="the size of the store that is timed")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work_directory)
    print(f"| Task | `search` MRR@{RESULT_COUNT} | BM25 |\n|---|---|---|")
    with disable_optional_stages(keep_all=options.all_stages):
        for task in options.tasks or TASKS:
            print(f"| {task} | {run_task(task, options.data_directory, work_directory, options.items)} |", flush=True)


if __name__ == "__main__":
    main()
