"""Score the topic, relation and graph models on `dev`, beside scikit-learn and PyKEEN."""

import math
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import polars as pl

from content_models.graph.links.model import LinkPredictor
from content_models.model_directory import ModelDirectory
from harness import (
    create_parser,
    create_work_directory,
    load_text_rows,
    measure_seconds,
    run_cli,
    run_training,
    write_feed,
)
from understanding import Store
from understanding.learning import training
from understanding.pipeline.task_registry import load_task_class

TOPIC_COUNT = 20
TOP_WORD_COUNT = 10
PEER_EPOCHS_PER_EVALUATION = 2
MAX_PEER_TIME_RATIO = 4
"""PyKEEN stops when it has trained this many times as long as the `transe` method."""
PLANTED_TITLES = [
    "青峦湖大桥发生坍塌，多辆汽车坠入湖中",
    "青峦湖大桥坍塌事故已致三人失踪",
    "救援队连夜赶赴青峦湖大桥坍塌现场",
    "目击者讲述青峦湖大桥坍塌瞬间",
    "大桥坍塌原因初步查明：货车严重超载",
    "青峦湖大桥去年刚刚完成检修",
    "专家解读青峦湖大桥坍塌：独柱墩隐患多",
    "青峦湖大桥坍塌后，周边道路临时管制",
]
"""Model-written titles on one fictional story, which must become a hot topic."""


class Evaluation(NamedTuple):
    """The training time of a model, and its metrics on `dev`."""

    seconds: float
    metrics: dict[str, float]


def evaluate_method(
    work_directory: Path, task: str, method: str, train_path: Path, dev_path: Path, *arguments: object
) -> Evaluation:
    """Train `method` with the CLI and any further `arguments`, and evaluate it on `dev_path`."""
    model_directory = work_directory / f"{task}-{method}"
    result = run_training(work_directory / "home", task, train_path, model_directory, "--model", method, *arguments)
    return Evaluation(result.seconds, training.evaluate(model_directory, dev_path))


def format_row(dataset: str, method: str, evaluation: Evaluation) -> str:
    """Return the table row for one evaluation."""
    metrics = ", ".join(f"{name} {value:g}" for name, value in evaluation.metrics.items())
    return f"| {dataset} | {method} | {evaluation.seconds:.0f} s | {metrics} |"


def compute_npmi(topic_words: list[list[str]], documents: list[list[str]]) -> float:
    """Return the mean normalised pointwise mutual information of each topic's word pairs, over whole documents."""
    documents_by_word = defaultdict(set)
    for index, words in enumerate(documents):
        for word in words:
            documents_by_word[word].add(index)
    scores = []
    for words in topic_words:
        for first_documents, second_documents in combinations((documents_by_word[word] for word in words), 2):
            joint_probability = len(first_documents & second_documents) / len(documents) + 1e-12
            independent_probability = len(first_documents) * len(second_documents) / len(documents) ** 2
            scores.append(math.log(joint_probability / independent_probability) / -math.log(joint_probability))
    return mean(scores)


def fit_peer_topics(documents: list[list[str]], pass_count: int) -> list[list[str]]:
    """Return the most probable words of each topic of scikit-learn's LDA."""
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(analyzer=lambda words: words, min_df=2, max_df=0.5, max_features=30_000)
    model = LatentDirichletAllocation(TOPIC_COUNT, max_iter=pass_count, random_state=0)
    model.fit(vectorizer.fit_transform(documents))
    top_indices = model.components_.argsort()[:, ::-1][:, :TOP_WORD_COUNT]
    return vectorizer.get_feature_names_out()[top_indices].tolist()


def score_topics(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the time and the NPMI coherence of both LDA implementations on the same words, and topic id stability."""
    import sklearn.decomposition  # noqa: F401 - imported before the timings

    from content_models.text.topics import TopicModel
    from understanding.knowledge.annotations import extract_topic_words
    from understanding.knowledge.topics import FIT_PASS_COUNT

    for dataset in ("thucnews_articles", "bbc_news"):
        rows = load_text_rows(data_directory, dataset, "train") + load_text_rows(data_directory, dataset)
        rows = random.Random(0).sample(rows, len(rows))
        documents = [extract_topic_words(f"{row['title']}\n{row['body']}") for row in rows]

        start_time = time.perf_counter()
        model = TopicModel.fit(documents, TOPIC_COUNT, FIT_PASS_COUNT, 0)
        seconds = time.perf_counter() - start_time
        topic_words = [
            [model.words[index] for index in word_counts.argsort()[::-1][:TOP_WORD_COUNT]]
            for word_counts in model.counts.T
        ]
        runs = {"ours": (seconds, topic_words)}
        for pass_count in (5, 20):
            start_time = time.perf_counter()
            topic_words = fit_peer_topics(documents, pass_count)
            runs[f"scikit-learn, {pass_count} passes"] = (time.perf_counter() - start_time, topic_words)
        for method, (seconds, topic_words) in runs.items():
            npmi = compute_npmi(topic_words, documents)
            yield f"| {dataset}, {len(documents):,} items | {method} | {seconds:.2f} s | NPMI {npmi:.3f} |"

        previous_model = TopicModel.fit(documents[: len(documents) * 10 // 11], TOPIC_COUNT, FIT_PASS_COUNT, 0)
        refitted_model = TopicModel.fit(documents, TOPIC_COUNT, FIT_PASS_COUNT, 0, previous_model)
        matched_count = len(refitted_model.match_topics(previous_model))
        yield f"| {dataset} | ids kept after growing by a tenth | | {matched_count} of {TOPIC_COUNT} |"


def score_hot_topics(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the hot topics that are detected before and after PLANTED_TITLES arrive among random titles."""
    rows = random.Random(0).sample(load_text_rows(data_directory, "toutiao", "train"), 3300)
    planted_rows = [{"id": f"planted{index}", "title": title} for index, title in enumerate(PLANTED_TITLES)]
    home = work_directory / "hot"
    batches = {"3,000 titles": rows[:3000], "300 more, and 8 on one story": rows[3000:] + planted_rows}
    for description, batch in batches.items():
        run_cli(home, "run", write_feed(work_directory / "hot-feed", batch))
        seconds = run_cli(home, "knowledge").seconds
        store = Store(home)
        hot_topics = []
        for topic in store.topics("hot"):
            planted_count = sum(member.id.startswith("planted") for member in store.members(topic.id))
            hot_topics.append((topic.title, planted_count, topic.items))
        summary = f"hot (title, planted items, items): {hot_topics}"
        yield f"| {description} | `understanding knowledge` | {seconds:.1f} s | {summary} |"


def evaluate_peer_transe(train_path: Path, dev_path: Path, target: Evaluation) -> tuple[int, Evaluation]:
    """Train PyKEEN's TransE until it reaches the MRR of `target` or times out. Return its epoch count and result.

    It gets the width, loss, inverse triples and batch size of the `transe` method. Its evaluations are not timed.
    """
    import torch
    from pykeen import evaluation, losses, models, triples
    from pykeen.training import SLCWATrainingLoop

    train_triples, dev_triples = (
        pl.read_csv(path, separator="\t", has_header=False).to_numpy().astype(str) for path in (train_path, dev_path)
    )
    factory = triples.TriplesFactory.from_labeled_triples(train_triples, create_inverse_triples=True)
    model = models.TransE(
        triples_factory=factory,
        embedding_dim=128,
        scoring_fct_norm=2,
        entity_constrainer=None,
        loss=losses.CrossEntropyLoss(),
        random_seed=0,
    )
    training_loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=torch.optim.Adam(model.parameters(), 0.01),
        negative_sampler_kwargs={"num_negs_per_pos": 32, "corruption_scheme": ("tail",)},
    )
    seconds = 0.0
    epoch_count = 0
    best_mrr = 0.0
    while best_mrr < target.metrics["mrr"] and seconds < MAX_PEER_TIME_RATIO * target.seconds:
        is_resumed = epoch_count > 0
        epoch_count += PEER_EPOCHS_PER_EVALUATION
        seconds += measure_seconds(
            training_loop.train,
            factory,
            epoch_count,
            batch_size=1024,
            continue_training=is_resumed,
            use_tqdm=False,
            pin_memory=False,
        )
        results = evaluation.RankBasedEvaluator().evaluate(
            model,
            factory.map_triples(dev_triples),
            batch_size=64,
            use_tqdm=False,
            additional_filter_triples=factory.mapped_triples,
        )
        best_mrr = max(best_mrr, results.get_metric("mrr"))
    return epoch_count, Evaluation(seconds, {"best mrr": round(best_mrr, 4)})


def evaluate_link_method(work_directory: Path, method: str, train_path: Path, dev_path: Path) -> tuple[Evaluation, str]:
    """Return the evaluation of a `links` method, and a table row that adds its CPU time and a second MRR.

    Published scores filter with `test` too. Without it, a true triple can outrank the answer and count as an error. The
    second MRR shows part of that effect: it also filters the reverses of the training triples of symmetric relations.
    """
    from content_models.graph.links.complex_training import complete_symmetric_relations

    start_times = os.times()
    evaluation = evaluate_method(work_directory, "links", method, train_path, dev_path)
    end_times = os.times()
    cpu_seconds = end_times.children_user - start_times.children_user
    cpu_seconds += end_times.children_system - start_times.children_system

    predictor = LinkPredictor(ModelDirectory(work_directory / f"links-{method}"))
    graph = predictor.graph
    reverse_triples = [
        (graph.entities[head], graph.relations[relation], graph.entities[tail])
        for head, relation, tail in complete_symmetric_relations(graph.rows)[len(graph.rows) :]
    ]
    dev_triples = load_task_class("links")().read_dataset(dev_path)
    ranks = predictor.rank_triples(dev_triples + reverse_triples).reshape(2, -1)[:, : len(dev_triples)]
    cells = f"{cpu_seconds:.0f} s of CPU time | mrr with the reverses filtered {(1 / ranks).mean():.3f} |"
    return evaluation, f"{format_row(train_path.parent.name, method, evaluation)} {cells}"


def score_links(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the link prediction scores of each `links` method, and of PyKEEN's TransE."""
    dataset = "codex_s"
    train_path = data_directory / "graph" / dataset / "train.tsv.gz"
    dev_path = data_directory / "graph" / dataset / "dev.tsv.gz"
    evaluations = {}
    for method in load_task_class("links").methods:
        evaluations[method], row = evaluate_link_method(work_directory, method, train_path, dev_path)
        yield row
    epoch_count, peer_evaluation = evaluate_peer_transe(train_path, dev_path, evaluations["transe"])
    yield format_row(dataset, f"PyKEEN's TransE, {epoch_count} epochs", peer_evaluation)


def score_relations(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the scores of the relation classifiers."""
    dataset = "people_relations_zh"
    train_path = data_directory / "graph" / dataset / "train.jsonl.gz"
    dev_path = data_directory / "graph" / dataset / "dev.jsonl.gz"
    for method in ("head", "bert"):
        yield format_row(dataset, method, evaluate_method(work_directory, "relations", method, train_path, dev_path))


BENCHMARKS = {
    "topics": score_topics,
    "hot": score_hot_topics,
    "links": score_links,
    "relations": score_relations,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--part", choices=BENCHMARKS, action="append")
    parser.add_argument("--work", type=Path, help="the directory for the trained models")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    os.environ["UNDERSTANDING_HOME"] = str(work_directory / "home")
    for part_name in options.part or BENCHMARKS:
        for line in BENCHMARKS[part_name](options.data_directory, work_directory):
            print(line, flush=True)


if __name__ == "__main__":
    main()
