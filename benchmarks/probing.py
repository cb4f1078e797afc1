"""Simulate three days of probing beside random allocation, and time pools and the queue on large stores.

The titles are real, and the clicks are simulated: an item's log click rate is its class's appeal plus its own.
"""

import argparse
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl

from content_models.durations import SECONDS_PER_DAY
from harness import SIMULATION_START_TIME, Row, create_parts_parser, create_work_directory, load_text_rows, write_jsonl
from synthetic_store import copy_real_rows
from understanding import Store
from understanding.profile import Behaviour, Rate
from understanding.services import events
from understanding.store import engagement, schema
from understanding.store.workspace import Workspace

OLD_ITEM_COUNT = 300
DAY_COUNT = 3
NEW_ITEMS_PER_DAY = 200
DAILY_BUDGET = 8000
"""Enough to make a fifth of the new items well exposed."""
CALLS_PER_DAY = 4
WELL_EXPOSED = 200
MEDIAN_CLICK_RATE = 0.08
LOG_RATE_STD = 0.5
CLASS_VARIANCE_SHARE = 0.4
"""The share of the variance of the log click rate that an item's true class explains."""
GOOD_CLICK_RATE = 0.12
WEAK_SLOT_FACTOR = 0.4
LOOP_SETTINGS = f"""
timeliness = {{hours = inf, days = inf, weeks = inf}}
pools.graduates = {{rank_by = "click", min = {{click = {GOOD_CLICK_RATE}}}, min_exposures = {WELL_EXPOSED}}}
pools.estimated = {{rank_by = "click", min = {{click = {GOOD_CLICK_RATE}}}}}
"""

COST_SETTINGS = f"pools.estimated = {{rank_by = 'click', min = {{click = {GOOD_CLICK_RATE}}}}}"
STORE_SIZES = (100_000, 1_000_000)
COPIED_TABLES = (schema.items, schema.profiles, schema.changes, schema.engagement_rates, schema.probe_scores)
CHANGED_ITEM_COUNT = 10
TIMING_REPETITIONS = 7


class Arm(NamedTuple):
    """One way to spend the budget."""

    name: str
    uses_queue: bool
    slot_factor: float


ARMS = (
    Arm("Queue, slot at 1.0×", uses_queue=True, slot_factor=1),
    Arm("Queue, slot at 0.4×", uses_queue=True, slot_factor=WEAK_SLOT_FACTOR),
    Arm("Random, slot at 0.4×", uses_queue=False, slot_factor=WEAK_SLOT_FACTOR),
)


@dataclass
class Simulation:
    """The true click rates of one seed, and the users who are shown the items."""

    rates_by_id: dict[str, float]
    rng: np.random.Generator
    trains_model: bool
    """Whether loading events also trains the probe model when that is due."""
    impression_count: int = 0

    def show_items(
        self, workspace: Workspace, counts_by_id: dict[str, int], scene: str, slot_factor: float, shown_at: float
    ) -> None:
        """Show each item to its count of new users, load the events, and update the rates, scores and pools."""
        item_ids = np.repeat(list(counts_by_id), list(counts_by_id.values()))
        click_rates = slot_factor * np.array([self.rates_by_id[item_id] for item_id in item_ids])
        columns = {
            "user_id": [f"{scene}{self.impression_count + index}" for index in range(len(item_ids))],
            "item_id": item_ids,
            "time": int(shown_at),
            "scene": scene,
            "click": self.rng.binomial(1, click_rates),
        }
        self.impression_count += len(item_ids)
        events_path = workspace.settings.home / f"{scene}-{self.impression_count}.parquet"
        pl.DataFrame(columns).write_parquet(events_path)
        events.ingest_events(workspace, [events_path])
        events.update_rates(workspace)
        if self.trains_model:
            events.train_probe(workspace)
        events.update_probe_scores(workspace)
        events.update_pools(workspace)


def draw_click_rates(rows: Sequence[Row], seed: int) -> dict[str, float]:
    """Return the true click rate in the feed of each of `rows`, by id."""
    rng = np.random.default_rng([seed, len(rows)])
    _, class_indices = np.unique([row["label"] for row in rows], return_inverse=True)
    class_appeal = rng.normal(size=class_indices.max() + 1)[class_indices]
    class_appeal = (class_appeal - class_appeal.mean()) / class_appeal.std()
    own_appeal = rng.normal(size=len(rows))
    appeal = CLASS_VARIANCE_SHARE**0.5 * class_appeal + (1 - CLASS_VARIANCE_SHARE) ** 0.5 * own_appeal
    rates = np.minimum(MEDIAN_CLICK_RATE * np.exp(LOG_RATE_STD * appeal), 1)
    return {row["id"]: rate for row, rate in zip(rows, rates, strict=True)}


def process_titles(data_directory: Path, work_directory: Path) -> list[Row]:
    """Process old and new titles into `work_directory/titles`, once. Return their rows, which have `published_at`."""
    all_rows = load_text_rows(data_directory, "toutiao", "train")
    item_count = OLD_ITEM_COUNT + DAY_COUNT * NEW_ITEMS_PER_DAY
    rows = [all_rows[index] for index in np.random.default_rng(0).choice(len(all_rows), item_count, replace=False)]
    for index, row in enumerate(rows):
        day = max((index - OLD_ITEM_COUNT) // NEW_ITEMS_PER_DAY, -1)
        row["published_at"] = SIMULATION_START_TIME + day * SECONDS_PER_DAY
    home = work_directory / "titles"
    if not home.exists():
        home.mkdir()
        (home / "settings.toml").write_text(LOOP_SETTINGS, encoding="utf-8")
        feed_rows = [{key: row[key] for key in ("id", "title", "published_at")} for row in rows]
        Store(home).run(write_jsonl(work_directory / "feed.jsonl", feed_rows))
    return rows


def train_first_model(work_directory: Path, rows: Sequence[Row], seed: int) -> Path:
    """Show the old items of `rows` in the feed, which trains the first model, once. Return that workspace."""
    home = work_directory / f"seed{seed}"
    if not home.exists():
        shutil.copytree(work_directory / "titles", home)
        simulation = Simulation(draw_click_rates(rows, seed), np.random.default_rng([seed, 0]), trains_model=True)
        counts_by_id = {row["id"]: WELL_EXPOSED for row in rows[:OLD_ITEM_COUNT]}
        simulation.show_items(Workspace(home), counts_by_id, "feed", 1, rows[0]["published_at"])
    return home


def run_arm(home: Path, arm: Arm, simulation: Simulation, new_rows: Sequence[Row]) -> None:
    """Spend each day's budget as `arm` says, on those of `new_rows` that have been published by that day."""
    store = Store(home)
    show_items = partial(simulation.show_items, Workspace(home), scene="probe", slot_factor=arm.slot_factor)
    for day in range(DAY_COUNT):
        day_start = SIMULATION_START_TIME + day * SECONDS_PER_DAY
        if not arm.uses_queue:
            # Each drawn item gets all the impressions that it needs to graduate, so none is wasted.
            day_ids = [row["id"] for row in new_rows if row["published_at"] == day_start]
            drawn_ids = simulation.rng.choice(day_ids, DAILY_BUDGET // WELL_EXPOSED, replace=False)
            show_items(dict.fromkeys(drawn_ids.tolist(), WELL_EXPOSED), shown_at=day_start)
            continue
        published_range = f"..{datetime.fromtimestamp(day_start + 1, UTC).isoformat()}"
        for call_index in range(CALLS_PER_DAY):
            seed = int(simulation.rng.integers(2**31))
            budget = DAILY_BUDGET // CALLS_PER_DAY
            turns = store.probe_queue(budget, scene="probe", seed=seed, published_at=published_range)
            shown_at = day_start + call_index * SECONDS_PER_DAY / CALLS_PER_DAY
            show_items({turn.id: turn.exposures for turn in turns}, shown_at=shown_at)


def score_arm(store: Store, rates_by_new_id: dict[str, float]) -> list[float]:
    """Return the good and all new items of each pool, and the first predictions' correlation with the true rates."""
    figures: list[float] = []
    for pool_name in ("graduates", "estimated"):
        rates = [rates_by_new_id[member.id] for member in store.pool(pool_name) if member.id in rates_by_new_id]
        figures += [sum(rate >= GOOD_CLICK_RATE for rate in rates), len(rates)]
    pairs = [
        (profile.probe.initial_scores["click"], rates_by_new_id[profile.id])
        for profile in store.get_many(rates_by_new_id)
        if profile.probe
    ]
    return [*figures, np.corrcoef(np.array(pairs).T)[0, 1] if pairs else 0]


def _format_figures(label: str, figures: Sequence[float]) -> str:
    *counts, correlation = figures
    return f"| {label} | {' | '.join(f'{count:.3g}' for count in counts)} | {correlation:.2f} |"


def simulate_loop(data_directory: Path, work_directory: Path, options: argparse.Namespace) -> Iterator[str]:
    """Run every arm of each seed from the same trained workspace, and yield the results and their means."""
    rows = process_titles(data_directory, work_directory)
    new_rows = rows[OLD_ITEM_COUNT:]
    figures_by_arm: dict[Arm, list[list[float]]] = {arm: [] for arm in ARMS}
    yield "| Arm | Good new items | Good graduates | Graduates | Good by estimate | All by estimate | Correlation |"
    for seed in options.seeds:
        rates_by_id = draw_click_rates(rows, seed)
        rates_by_new_id = {row["id"]: rates_by_id[row["id"]] for row in new_rows}
        good_count = sum(rate >= GOOD_CLICK_RATE for rate in rates_by_new_id.values())
        trained_home = train_first_model(work_directory, rows, seed)
        for arm_number, arm in enumerate(ARMS, 1):
            home = shutil.copytree(trained_home, Path(tempfile.mkdtemp(dir=work_directory)) / "home")
            simulation = Simulation(rates_by_id, np.random.default_rng([seed, arm_number]), options.retrain)
            run_arm(home, arm, simulation, new_rows)
            figures = [good_count, *score_arm(Store(home), rates_by_new_id)]
            figures_by_arm[arm].append(figures)
            yield _format_figures(f"{arm.name}, seed {seed}", figures)
    for arm, seed_figures in figures_by_arm.items():
        yield _format_figures(f"{arm.name}, mean", np.mean(seed_figures, axis=0).tolist())


def measure_cpu_ms(function: Callable[[], object], prepare: Callable[[], object] | None = None) -> float:
    """Return the median CPU time of `function`. `prepare` runs before each call, and is not timed."""
    durations_s = []
    for _ in range(TIMING_REPETITIONS):
        if prepare:
            prepare()
        start_s = time.process_time()
        function()
        durations_s.append(time.process_time() - start_s)
    return 1000 * median(durations_s)


def save_click_rates(workspace: Workspace, item_ids: Sequence[str], rng: np.random.Generator) -> None:
    """Store a random click rate for `CHANGED_ITEM_COUNT` of `item_ids`, as a small batch of events would."""
    behaviours = {}
    for item_id in rng.choice(item_ids, CHANGED_ITEM_COUNT, replace=False).tolist():
        click_rate = MEDIAN_CLICK_RATE * rng.lognormal(0, LOG_RATE_STD)
        rate = Rate(value=click_rate, raw=click_rate, confidence=0.8)
        behaviours[item_id] = Behaviour(exposures=WELL_EXPOSED, rates={"click": rate})
    with workspace.begin_write() as db:
        engagement.save_rates(db, behaviours, workspace.settings.action_weights)


def measure_cost(data_directory: Path, work_directory: Path, options: argparse.Namespace) -> Iterator[str]:
    """Copy a trained workspace's rows up to each of `options.sizes`, and yield the CPU times of the steps."""
    rng = np.random.default_rng(options.seeds[0])
    rows = process_titles(data_directory, work_directory)
    item_ids = [row["id"] for row in rows]
    trained_home = train_first_model(work_directory, rows, options.seeds[0])
    for item_count in options.sizes:
        home = shutil.copytree(trained_home, Path(tempfile.mkdtemp(dir=work_directory)) / "home")
        (home / "settings.toml").write_text(COST_SETTINGS, encoding="utf-8")
        workspace = Workspace(home)
        store = Store(home)
        with workspace.begin_write() as db:
            copy_real_rows(db, math.ceil(item_count / len(rows)), COPIED_TABLES)
            workspace.database.finish_bulk_load(db)
        update_scores = partial(events.update_probe_scores, workspace)
        update_pools = partial(events.update_pools, workspace)
        change_items = partial(save_click_rates, workspace, item_ids, rng)
        start_s = time.process_time()
        update_scores()
        update_pools()
        durations_ms = {
            "first update, which reads every item": 1000 * (time.process_time() - start_s),
            "updating a pool, nothing new": measure_cpu_ms(update_pools),
            f"updating a pool, {CHANGED_ITEM_COUNT} items changed": measure_cpu_ms(update_pools, change_items),
            f"probe scores, {CHANGED_ITEM_COUNT} items changed": measure_cpu_ms(update_scores, change_items),
            "probe-queue --budget 1000": measure_cpu_ms(partial(store.probe_queue, 1000)),
            "reading a pool": measure_cpu_ms(partial(store.pool, "estimated")),
            "probe-report": measure_cpu_ms(store.probe_report),
        }
        for step_name, duration_ms in durations_ms.items():
            yield f"| {item_count:,} items | {step_name} | {duration_ms:,.0f} ms |"


PARTS = {"loop": simulate_loop, "cost": measure_cost}


def main() -> None:
    parser = create_parts_parser(
        __doc__, PARTS, "the directory for the workspaces; its processed titles and first models are reused"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--retrain", action="store_true", help="retrain the model daily during the simulation")
    parser.add_argument("--sizes", type=int, nargs="+", default=STORE_SIZES, help="the item counts of the part `cost`")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    for part_name in options.part or PARTS:
        for line in PARTS[part_name](options.data_directory, work_directory, options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
