"""Fit topic models of several sizes to the titles of `toutiao_large`, beside tomotopy, and score them on `toutiao`.

Times are CPU times.
"""

import resource
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import batched
from statistics import mean

from content_models.model_directory import serialize_arrays
from content_models.text.topics import BaseTopicModel
from harness import Row, create_parser, load_text_rows
from understanding.knowledge.annotations import extract_topic_words
from understanding.knowledge.topics import (
    FIT_PASS_COUNT,
    FIT_SEED,
    ITEMS_PER_BATCH,
    infer_topic_scores,
    select_model_class,
)

DEFAULT_TOPIC_COUNTS = (200, 10_000, 100_000)
PEER_TOPIC_COUNT = 10_000
UPDATE_ITEM_COUNT = 100


def add_words(rows: list[Row]) -> list[Row]:
    """Return `rows` with only their class, their keywords and the `words` of their title."""
    return [{"label": row["label"], "tags": row["tags"], "words": extract_topic_words(row["title"])} for row in rows]


def get_peak_mb() -> float:
    """Return the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def find_main_topics(model: BaseTopicModel, rows: Sequence[Row]) -> list[int | None]:
    """Return the index of each row's highest-scoring topic, or None if the row belongs to no topic."""
    batches = batched((row["words"] for row in rows), ITEMS_PER_BATCH, strict=False)
    return [next(iter(scores), None) for documents in batches for scores in infer_topic_scores(model, documents)]


def score_topics(model: BaseTopicModel, train_rows: Sequence[Row], dev_rows: Sequence[Row]) -> str:
    """Return three cells: the `dev_rows` with a topic, and the members of that topic with their class or a keyword."""
    members_by_topic = defaultdict(list)
    for row, topic in zip(train_rows, find_main_topics(model, train_rows), strict=True):
        members_by_topic[topic].append(row)
    dev_topics = find_main_topics(model, dev_rows)
    class_fractions = []
    keyword_fractions = []
    for row, topic in zip(dev_rows, dev_topics, strict=True):
        if topic is None or not (members := members_by_topic[topic]):
            continue
        class_fractions.append(sum(member["label"] == row["label"] for member in members) / len(members))
        tagged_members = [member for member in members if member["tags"]]
        if (tags := set(row["tags"])) and tagged_members:
            match_count = sum(not tags.isdisjoint(member["tags"]) for member in tagged_members)
            keyword_fractions.append(match_count / len(tagged_members))
    coverage = mean(topic is not None for topic in dev_topics)
    return f"{coverage:.2f} | {mean(class_fractions):.2f} | {mean(keyword_fractions):.2f}"


def measure_model(topic_count: int, train_rows: Sequence[Row], dev_rows: Sequence[Row]) -> str:
    """Return the table row of our model with `topic_count` topics."""
    model_class = select_model_class(topic_count)
    start_time = time.process_time()
    model = model_class.fit([row["words"] for row in train_rows], topic_count, FIT_PASS_COUNT, FIT_SEED)
    fit_seconds = time.process_time() - start_time
    peak_mb = get_peak_mb()

    start_time = time.process_time()
    new_documents = [row["words"] for row in dev_rows[:UPDATE_ITEM_COUNT]]
    updated_model = model_class.from_arrays(model.words, model.to_arrays()).add_documents(new_documents)
    updated_model.infer_document_topics(new_documents)
    stored_mb = len(serialize_arrays(updated_model.to_arrays())) / 2**20
    update_seconds = time.process_time() - start_time

    grown_documents = [row["words"] for row in (*train_rows, *dev_rows)]
    refitted_model = model_class.fit(grown_documents, topic_count, FIT_PASS_COUNT, FIT_SEED, model)
    kept_fraction = len(refitted_model.match_topics(model)) / topic_count
    costs = f"{fit_seconds:.0f} s | {peak_mb:,.0f} MB | {stored_mb:.0f} MB | {update_seconds:.2f} s"
    return f"| {topic_count:,} | {costs} | {score_topics(model, train_rows, dev_rows)} | {kept_fraction:.2f} |"


def measure_peer(train_rows: Sequence[Row]) -> str:
    """Return the table row of tomotopy with its peak memory once it has allocated its counts, before any sweep."""
    import tomotopy

    model = tomotopy.LDAModel(k=PEER_TOPIC_COUNT, min_df=2, seed=FIT_SEED)
    for row in train_rows:
        if row["words"]:
            model.add_doc(row["words"])
    model.train(0, workers=1)
    return f"| {PEER_TOPIC_COUNT:,}, tomotopy | | {get_peak_mb():,.0f} MB | | | | | | |"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--topics", type=int, nargs="+", default=DEFAULT_TOPIC_COUNTS)
    options = parser.parse_args()
    train_rows = add_words(load_text_rows(options.data_directory, "toutiao_large", "train"))
    dev_rows = add_words(load_text_rows(options.data_directory, "toutiao"))
    print("| Topics | Fit | Peak memory | Stored | Update | With a topic | Same class | Shared keyword | Ids kept |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:  # a new process for each peak
        for topic_count in options.topics:
            print(executor.submit(measure_model, topic_count, train_rows, dev_rows).result(), flush=True)
        print(executor.submit(measure_peer, train_rows).result())


if __name__ == "__main__":
    main()
