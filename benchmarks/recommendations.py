"""Score the final lists of `Store.recommend` on real logs, beside the baselines, without and with the trained models.

Each row loads only the events before its cut, and is scored on the dev split. The hit rate of `recommend` is counted
here from `Store.recommend`; the other columns come from `Store.backtest` with the same held-out events.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from harness import create_parts_parser, read_gzip_jsonl, run_parts, write_jsonl
from understanding import Store
from understanding.behaviour.backtest import SERVED_METHOD, UNTRAINED_METHOD
from understanding.behaviour.baseline_lists import BASELINE_NAMES
from understanding.services import events
from understanding.store.models import STARTER_VERSION, promote_version
from understanding.store.workspace import Workspace

LIKED_RATING = 4
NEWS_CUT_HOURS = range(12, 120, 12)
"""The cuts are this many hours after the start of the dev split, which is midnight in Beijing."""
NEWS_HORIZON_HOURS = 12
"""A list is scored on the clicks of this many hours after the cut."""
ALL_USERS = 100_000
NO_STALENESS_SETTINGS = "timeliness = {hours = inf, days = inf, weeks = inf}"


def create_store(home: Path, item_rows: list[dict]) -> None:
    """Process `item_rows` in a workspace at `home`, unless an earlier run has."""
    if not home.exists():
        Store(home).run(write_jsonl(home.with_suffix(".jsonl"), item_rows))


def copy_store(home: Path, name: str) -> Workspace:
    """Return a new copy of the workspace at `home`."""
    copy_path = home.with_name(f"{home.name}-{name}")
    shutil.rmtree(copy_path, ignore_errors=True)
    return Workspace(shutil.copytree(home, copy_path))


def load_events(workspace: Workspace, rows: pl.DataFrame, *, train: bool) -> None:
    """Load `rows` as `understanding events` does, with or without training."""
    events_path = workspace.settings.home / "events.parquet"
    rows.write_parquet(events_path)
    events.ingest_events(workspace, [events_path])
    for summary in events.run_behaviour_steps(workspace, train=None if train else False):
        if train and "@" in summary:
            print(f"<!-- {summary} -->", flush=True)


def score_lists(label: str, workspace: Workspace, past_rows: pl.DataFrame, later_rows: pl.DataFrame) -> Iterator[str]:
    """Yield the table rows without and with the trained models. The targets are the unseen items of `later_rows`."""
    store = Store(workspace)
    targets = later_rows.join(past_rows, ["user_id", "item_id"], "anti").cast({"user_id": str, "item_id": str})
    targets_by_user = dict(targets.group_by("user_id").agg("item_id").iter_rows())
    held_out_path = workspace.settings.home / "held-out.parquet"
    later_rows.write_parquet(held_out_path)
    report = store.backtest(held_out=held_out_path, requests=ALL_USERS)
    baseline_rates = [report.methods[name].hit_rate for name in BASELINE_NAMES]
    trained_numbers = {task: int(number) for task, number in (model.split("@") for model in report.models)}
    variants = [(SERVED_METHOD, trained_numbers)]
    if trained_numbers:
        variants.insert(0, (UNTRAINED_METHOD, dict.fromkeys(trained_numbers, STARTER_VERSION)))
    for method, numbers_by_task in variants:
        with workspace.begin_write() as db:
            for task, number in numbers_by_task.items():
                promote_version(db, workspace.settings, task, number)
        hits = [any(item.id in ids for item in store.recommend(user_id)) for user_id, ids in targets_by_user.items()]
        hit_rate = sum(hits) / len(hits)
        rates = " | ".join(f"{rate:.3f}" for rate in (hit_rate, report.methods[method].hit_rate, *baseline_rates))
        models = ", ".join(report.models) if method == SERVED_METHOD else ""
        yield f"| {label} | {len(hits)} | {models or 'none'} | {rates} | {hit_rate / max(baseline_rates):.2f} |"
    yield f"<!-- {report.stages} -->"


def score_films(data_directory: Path, work_directory: Path, *, train: bool) -> Iterator[str]:
    """Score MovieLens 100K on each user's later likes."""
    directory = data_directory / "behaviour" / "movielens_100k"
    home = work_directory / "films"
    films = read_gzip_jsonl(directory / "items.jsonl.gz")
    rows = [
        {"id": film["id"], "title": film["title"], "body": film.get("plot"), "tags": film["genres"]} for film in films
    ]
    create_store(home, rows)
    past_rows = pl.read_csv(directory / "train.csv.gz")
    later_rows = pl.read_csv(directory / "dev.csv.gz").filter(pl.col("rating") >= LIKED_RATING)
    workspace = copy_store(home, "events")
    events.ingest_events(workspace, [directory / "users.jsonl.gz"])
    load_events(workspace, past_rows, train=train)
    yield from score_lists("movielens_100k", workspace, past_rows, later_rows)


def score_news(data_directory: Path, work_directory: Path, *, train: bool) -> Iterator[str]:
    """Score Caixin's clicks at several moments. The store has every article from the start, with no dates."""
    directory = data_directory / "behaviour" / "caixin_clicks"
    home = work_directory / "news"
    create_store(home, read_gzip_jsonl(directory / "items.jsonl.gz"))
    dev_rows = pl.read_csv(directory / "dev.csv.gz")
    rows = pl.concat([pl.read_csv(directory / "train.csv.gz"), dev_rows])
    workspace = copy_store(home, "events")
    for cut_index, hours in enumerate(NEWS_CUT_HOURS):
        hours_after_cut = (pl.col("time") - dev_rows["time"].min()) / 3600 - hours
        past_rows = rows.filter(hours_after_cut < 0)
        later_rows = rows.filter(hours_after_cut.is_between(0, NEWS_HORIZON_HOURS))
        load_events(workspace, past_rows, train=train and cut_index == 0)
        yield from score_lists(f"caixin_clicks, hour {hours}", workspace, past_rows, later_rows)


def score_dated_news(data_directory: Path, work_directory: Path, *, train: bool) -> Iterator[str]:
    """Replay Caixin's dev clicks with each article dated by its first click, without and with staleness."""
    directory = data_directory / "behaviour" / "caixin_clicks"
    dev_rows = pl.read_csv(directory / "dev.csv.gz")
    rows = pl.concat([pl.read_csv(directory / "train.csv.gz"), dev_rows]).cast({"item_id": str})
    dates_by_id = dict(rows.group_by("item_id").agg(pl.col("time").min() - 1).iter_rows())
    articles = [row for row in read_gzip_jsonl(directory / "items.jsonl.gz") if str(row["id"]) in dates_by_id]
    home = work_directory / "dated-news"
    create_store(home, [row | {"published_at": dates_by_id[str(row["id"])]} for row in articles])
    workspace = copy_store(home, "events")
    load_events(workspace, rows, train=train)
    store = Store(workspace)
    local_ids = [profile.id for profile in store.scan(local=True)]
    local_share = dev_rows["item_id"].cast(str).is_in(local_ids).mean()
    yield f"<!-- {len(local_ids)} of {len(articles)} articles are local, with {local_share:.2%} of the dev clicks -->"
    yield f"<!-- Today's list has {len(store.recommend('someone new'))} items -->"
    for label, settings_text in (("default lifetimes", ""), ("no staleness", NO_STALENESS_SETTINGS)):
        (workspace.settings.home / "settings.toml").write_text(settings_text)
        store.run()
        report = store.backtest(since=str(dev_rows["time"].min()))
        served_rate, *baseline_rates = (report.methods[name].hit_rate for name in (SERVED_METHOD, *BASELINE_NAMES))
        rates = " | ".join(f"{rate:.3f}" for rate in (served_rate, *baseline_rates))
        cells = f"{report.request_count} | {', '.join(report.models) or 'none'} | | {rates}"
        yield f"| caixin_clicks, {label} | {cells} | {served_rate / max(baseline_rates):.2f} |"


BENCHMARKS = {"films": score_films, "news": score_news, "dated-news": score_dated_news}


def main() -> None:
    parser = create_parts_parser(
        __doc__, BENCHMARKS, "the directory for the workspaces, whose items a later run reuses"
    )
    parser.add_argument("--no-train", action="store_true", help="score only the lists with no trained model")
    options = parser.parse_args()
    print(f"| Log | Users | Models | recommend | backtest | {' | '.join(BASELINE_NAMES)} | Ratio to the best |")
    print("|---" * (6 + len(BASELINE_NAMES)) + "|")
    run_parts(BENCHMARKS, options, train=not options.no_train)


if __name__ == "__main__":
    main()
