"""Train the probing, rating and click models with `training.train`, and score them on `dev` as served."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from behaviour_experiments import FOLD_COUNT, Benchmark, SplitPaths
from biased_factorisation import compute_baseline_rmse
from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from content_models.ranking.graph_ranker.model import GRAPH_METHODS
from harness import (
    SIMULATION_START_TIME,
    create_parser,
    create_work_directory,
    get_active_model_directory,
    load_media_rows,
    run_cli,
    write_feed,
)
from understanding import Store
from understanding.behaviour.simulation import SimulatedItem, simulate_events
from understanding.learning import training
from understanding.pipeline.task_registry import load_task_class

CLICK_METHODS = ("uscp", "deepfm", "wide-deep", "mmoe")
MIN_LIKED_RATING = 4
MIN_LIKE_COUNT = 20
"""A film needs this many likes for its audience's mean age and gender to count as ground truth."""
LONG_HISTORY_CLICK_COUNT = 10
"""A history is long if it has this many clicks in the last HISTORY_DAYS of training."""
HISTORY_DAYS = 7
AIRFLOW_PORT = 18080


def score_probing(benchmark: Benchmark) -> Iterator[str]:
    """Score each probing method on the like and share rates of popular Bilibili videos."""
    dataset = "bilibili_popular"
    paths = benchmark.get_split_paths(dataset, "jsonl")
    yield from benchmark.score_methods(
        dataset, "probe", load_task_class("probe").methods, paths, "(like|share)_.*", target="like/view,share/view"
    )


def score_rating(benchmark: Benchmark) -> Iterator[str]:
    """Score each rating method on the standard split, beside a tuned factorisation."""
    dataset = "movielens_100k"
    paths = benchmark.get_split_paths(dataset)
    methods = load_task_class("rating").methods
    yield from benchmark.score_methods(
        dataset, "rating", methods, paths, "rmse", items=[benchmark.get_items_path(dataset)]
    )
    baseline_rmse = compute_baseline_rmse(pl.read_csv(paths.train), pl.read_csv(paths.dev))
    yield f"| {dataset} | tuned biased factorisation | | rmse {baseline_rmse:.4f} |"


def score_sparse_rating(benchmark: Benchmark) -> Iterator[str]:
    """Score each rating method on sparse users and new films. The baseline is PMF+ without the films' content."""
    dataset = "movielens_100k"
    paths = benchmark.create_sparse_split(dataset)
    items = [benchmark.get_items_path(dataset)]
    yield from benchmark.score_methods("no content", "rating", ["ridge-pmf+"], paths, "rmse")
    yield from benchmark.score_methods(dataset, "rating", load_task_class("rating").methods, paths, "rmse", items=items)


def score_graph_rankers(benchmark: Benchmark) -> Iterator[str]:
    """Score the graph rankers on likes, with a graph of the films' genres, directors, cast and decades.

    One baseline is the same network with no facts. The other is DeepFM with the same facts as tags.

    `ml100k_kg` is not used, because its links do not match the films' ids: it links Hitchcock to "A Goofy Movie".
    """
    dataset = "movielens_100k"
    paths = benchmark.create_sparse_split(dataset)
    films = pl.read_ndjson(benchmark.get_items_path(dataset)).with_columns(
        node=pl.format("film {}", "id"), decade=pl.concat_list(pl.col("title").str.extract(r"\((\d{3})\d\)") + "0s")
    )
    relations = ("decade", "genres", "directors", "cast")
    facts = films.unpivot(relations, index="node").explode("value").drop_nulls()
    facts_path = benchmark.work_directory / "facts.tsv"
    facts.write_csv(facts_path, separator="\t", include_header=False)
    links_path = benchmark.work_directory / "links.tsv"
    films.select(item_id="id", entity="node").write_csv(links_path, separator="\t")
    tags_path = benchmark.save_frame("items", films.select("id", tags=pl.concat_list(relations).list.drop_nulls()))
    for label, methods, options in (
        ("no graph", ["kgcn"], {"graph": [links_path]}),
        ("facts as tags", ["deepfm"], {"items": [tags_path]}),
        ("graph", GRAPH_METHODS, {"graph": [facts_path, links_path]}),
    ):
        yield from benchmark.score_methods(label, "clicks", methods, paths, "u?auc_like", **options)


def score_demographics(benchmark: Benchmark) -> Iterator[str]:
    """Score the predicted audience age and gender of each held-out film against those of the users who liked it."""
    dataset = "movielens_100k"
    cold_start_paths, held_out_ids = benchmark.create_cold_start_split(dataset)
    items_path = benchmark.get_items_path(dataset)
    users_path = items_path.with_name("users.jsonl.gz")
    feed = pl.read_ndjson(items_path).select(
        "id", "title", body="plot", tags="genres", author=pl.col("directors").list.first()
    )
    home = benchmark.work_directory / "demographics"
    home.mkdir(exist_ok=True)
    (home / "settings.toml").write_text("well_exposed = 20\nhistory_days = 400\nranking_model = 'cbilstm-pmf+'\n")
    run_cli(home, "run", benchmark.save_frame("films", feed))
    run_cli(home, "events", cold_start_paths.train, users_path, "--train")

    audiences = (
        pl.concat(map(pl.read_csv, benchmark.get_split_paths(dataset)[:2]))
        .filter(pl.col("rating") >= MIN_LIKED_RATING)
        .join(pl.read_ndjson(users_path), left_on="user_id", right_on="id")
        .group_by("item_id")
        .agg(pl.len(), pl.col("age").mean(), female=(pl.col("gender") == "F").mean())
        .filter(pl.col("len") >= MIN_LIKE_COUNT)
    )
    is_held_out = pl.col("item_id").is_in(held_out_ids)
    held_out_audiences = audiences.filter(is_held_out)
    train_audiences = audiences.filter(~is_held_out)
    profiles = Store(home).get_many(held_out_audiences["item_id"])
    for measure in ("age", "female"):
        predictions = np.array([profile.probe.scores[measure] for profile in profiles])
        error = (held_out_audiences[measure] - predictions).abs().mean()
        baseline_error = (held_out_audiences[measure] - train_audiences[measure].mean()).abs().mean()
        errors = f"mae {error:.4f}; the average's {baseline_error:.4f}"
        yield f"| {len(held_out_audiences)} withheld films | {measure} | | {errors} |"


def score_text_features(benchmark: Benchmark) -> Iterator[str]:
    """Score DeepFM with and without text vectors on held-out films, for every fold: one has few `dev` rows a user."""
    dataset = "movielens_latest_small"
    items_path = benchmark.save_frame("items", pl.read_ndjson(benchmark.get_items_path(dataset)).drop("tags"))
    methods = ("bert-deepfm", "deepfm")
    for fold_index in range(FOLD_COUNT):
        paths, _ = benchmark.create_cold_start_split(dataset, fold_index)
        yield from benchmark.score_methods(
            f"fifth {fold_index}", "clicks", methods, paths, r"u?auc_like|\w+@5", items=[items_path]
        )


def score_multi_task(benchmark: Benchmark) -> Iterator[str]:
    """Score the click methods on four actions of KuaiRand."""
    dataset = "kuairand_feedback"
    paths = benchmark.get_split_paths(dataset)
    actions = "click,finish,click_avatar,comment"
    yield from benchmark.score_methods(
        dataset, "clicks", CLICK_METHODS, paths, "weighted_uauc|auc_click", target=actions
    )


def score_news_clicks(benchmark: Benchmark) -> Iterator[str]:
    """Score the click methods on the first `dev` day of Caixin's news.

    The log has only clicks. Each gets a negative: an article that another user clicked in the same hour, and that this
    user never clicked. Popularity is therefore no signal.
    """
    dataset = "caixin_clicks"
    paths = benchmark.get_split_paths(dataset)
    train_clicks = pl.read_csv(paths.train)
    dev_start_time = train_clicks["time"].max()
    clicks = pl.concat([train_clicks, pl.read_csv(paths.dev)]).filter(
        pl.col("time") <= dev_start_time + SECONDS_PER_DAY
    )
    is_dev = pl.col("time") > dev_start_time
    other_item = pl.col("item_id").shuffle(seed=0).over(pl.col("time") // SECONDS_PER_HOUR, is_dev)
    negatives = clicks.with_columns(other_item, click=pl.lit(0, pl.Int64)).join(clicks, ["user_id", "item_id"], "anti")
    events = pl.concat([clicks, negatives]).sort("time", "user_id", "item_id")

    recent_clicks = train_clicks.filter(pl.col("time") > dev_start_time - HISTORY_DAYS * SECONDS_PER_DAY)
    active_users = recent_clicks.filter(pl.len().over("user_id") >= LONG_HISTORY_CLICK_COUNT)["user_id"]
    has_long_history = pl.col("user_id").is_in(active_users.implode())
    is_old_item = pl.col("item_id").is_in(train_clicks["item_id"].implode())
    slices = {"long histories": has_long_history, "short histories": ~has_long_history, "new articles": ~is_old_item}
    paths = benchmark.save_split(events.filter(~is_dev), events.filter(is_dev), slices)
    items = [benchmark.get_items_path(dataset)]
    yield from benchmark.score_methods(
        dataset, "clicks", ("uscp", "bert-deepfm", "deepfm"), paths, "uauc_click", items=items
    )


def score_drift(benchmark: Benchmark) -> Iterator[str]:
    """Score the click methods on the last of 14 simulated days, over which the users' preferences drift.

    The models are given each item's author, who writes on one topic, but not the topic.
    """
    item_count = 2000
    items = [
        SimulatedItem(str(index), str(index % 20), first_day=index % 7 if index % 3 == 0 else 0)
        for index in range(item_count)
    ]
    events = simulate_events(
        items, user_count=1000, day_count=14, impressions_per_day=25, start_time=SIMULATION_START_TIME, drift=0.15
    )
    is_last_day = pl.col("time") >= SIMULATION_START_TIME + 13 * SECONDS_PER_DAY
    train_path = benchmark.save_frame("train", events.filter(~is_last_day))
    dev_path = benchmark.save_frame("dev", events.filter(is_last_day))
    paths = SplitPaths(train_path, dev_path)
    authors = pl.DataFrame({"id": range(item_count), "author": np.arange(item_count) % 400})
    items_path = benchmark.save_frame("items", authors)
    yield from benchmark.score_methods(
        "simulated drift", "clicks", CLICK_METHODS, paths, "weighted_uauc|uauc_click", items=[items_path]
    )


def score_new_clips(benchmark: Benchmark) -> Iterator[str]:
    """Score the behaviour DAG's models on `dev` clips that appear on the last day only, with and without vectors.

    Simulated users respond to a clip's true class. Its tags and category come from the same frames as its vectors,
    so a second taxonomy, which fits no clip, removes the category as a signal.
    """
    from scipy.stats import spearmanr

    from understanding.orchestration.local_airflow import LocalAirflow
    from understanding.store.workspace import Workspace

    last_day = 10
    rows = load_media_rows(benchmark.data_directory, "ucf101-11")
    items = [SimulatedItem(row["id"], row["label"], last_day if row["split"] == "dev" else 0) for row in rows]
    new_ids = [item.id for item in items if item.first_day]
    events = simulate_events(
        items, user_count=1500, day_count=last_day + 1, impressions_per_day=20, start_time=SIMULATION_START_TIME
    )
    is_last_day = pl.col("time") >= SIMULATION_START_TIME + last_day * SECONDS_PER_DAY
    dev_events = events.filter(is_last_day, pl.col("item_id").is_in(new_ids))
    dev_path = benchmark.save_frame("dev", dev_events)
    true_rates = dev_events.group_by("item_id").agg(pl.col("click", "share").mean())

    home = benchmark.work_directory / "clips"
    write_feed(Workspace(home).settings.inbox, rows)
    os.environ["UNDERSTANDING_HOME"] = str(home)
    (home / "plain.csv").write_text("path\nFinance\nPolitics\n")
    for taxonomy_setting, spaces in product(("", "taxonomy = 'plain.csv'"), (["text", "picture", "video"], [])):
        settings = f"behaviour_spaces = {spaces}\nbehaviour_schedule = '0 0 1 1 *'\n{taxonomy_setting}"
        (home / "settings.toml").write_text(settings)
        run_cli(home, "run")
        events.filter(~is_last_day).write_parquet(home / "events" / "simulated.parquet")
        with LocalAirflow(Workspace(home), AIRFLOW_PORT) as airflow:
            airflow.wait_for_runs(lambda: True, "understanding_behaviour")
        profiles = Store(home).get_many(true_rates["item_id"])
        correlations = []
        for action in ("click", "share"):
            correlation, _ = spearmanr(true_rates[action], [profile.probe.scores[action] for profile in profiles])
            correlations.append(f"{action} {correlation:.3f}")
        weighted_uauc = training.evaluate(get_active_model_directory(home, "clicks"), dev_path)["weighted_uauc"]
        label = f"{len(new_ids)} new clips, {taxonomy_setting or 'our taxonomy'} | {'vectors' if spaces else 'none'}"
        yield f"| {label} | | probe Spearman: {', '.join(correlations)}; weighted uAUC {weighted_uauc:.3f} |"


BENCHMARKS = {
    "probe": score_probing,
    "rating": score_rating,
    "sparse": score_sparse_rating,
    "graph": score_graph_rankers,
    "demographics": score_demographics,
    "text": score_text_features,
    "uscp": score_multi_task,
    "news": score_news_clicks,
    "drift": score_drift,
    "clips": score_new_clips,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--part", choices=BENCHMARKS, action="append")
    parser.add_argument("--methods", default="", help="a regular expression that selects training methods")
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds to average over")
    parser.add_argument("--work", type=Path, help="the directory for the trained models")
    options = parser.parse_args()
    benchmark = Benchmark(options.data_directory, create_work_directory(options.work), options.methods, options.seeds)
    for part_name in options.part or BENCHMARKS:
        os.environ["UNDERSTANDING_HOME"] = str(benchmark.work_directory / "home")
        for line in BENCHMARKS[part_name](benchmark):
            print(line, flush=True)


if __name__ == "__main__":
    main()
