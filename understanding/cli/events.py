"""Commands that ingest user events, and that query the recommendations and experiments derived from them."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from understanding.cli.filters import FilterCommand, get_filter_arguments
from understanding.cli.ingest import report_problems
from understanding.cli.queries import JsonOption, LimitOption, open_store, print_matches
from understanding.errors import UserError

if TYPE_CHECKING:
    from understanding.behaviour.experiment import ArmComparison
    from understanding.results import Recommendation

app = Typer()
log = logging.getLogger(__name__)

RECOMMENDATION_TITLE_LENGTH = 40


@app.command("events")
def ingest_events(
    paths: Annotated[
        list[Path] | None, Argument(description="Event files or directories. Default: the workspace's events/.")
    ] = None,
    source: Annotated[str | None, Option(description="Prefix the events' item ids, as in SOURCE:ID.")] = None,
    train: Annotated[bool | None, Option(description="Force or skip training. Default: train when it is due.")] = None,
    remove: Annotated[bool, Option("--remove", description="Unload the events that came from PATHS.")] = False,
) -> None:
    """Store user events, then update rates, models, probe scores and pools, without Airflow."""
    from understanding.cli.terminal import show_progress_bar
    from understanding.services import events
    from understanding.store.workspace import Workspace

    if remove:
        if not paths:
            raise UserError("--remove needs PATHS: the files or directories whose events are to be unloaded")
        removed_count = events.remove_events(Workspace(create=False), paths, source)
        log.info("Events: %s impressions were removed", f"{removed_count:,}")
        return
    if source and not paths:
        raise UserError(f"--source {source} needs PATHS; in events/, a subdirectory's name is the source")
    workspace = Workspace()
    with show_progress_bar("Reading events", None) as advance_progress:
        report = events.ingest_events(workspace, paths or (), source, advance_progress)
    log.info("Events: %s", report)
    for summary in events.run_behaviour_steps(workspace, train=train):
        log.info("%s", summary)
    report_problems(report.errors)


@app.command("recommend", cls=FilterCommand)
def recommend_items(
    context: Context,
    user: str,
    limit: LimitOption = 10,
    scene: Annotated[str | None, Option(description="The scene in which the items will be shown.")] = None,
    age: Annotated[float | None, Option(description="Override the user's stored age.")] = None,
    gender: Annotated[str | None, Option(description="Override the user's stored gender: female or male.")] = None,
    exclude_ids: Annotated[list[str] | None, Option(description="An item to leave out. Repeatable.")] = None,
    clicked_ids: Annotated[list[str] | None, Option(description="An item clicked in this session. Repeatable.")] = None,
    interests: Annotated[
        list[str] | None, Option(description="A tag or class that the user chose. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Recommend items to a known or new user, with the reason for each."""
    recommendations = open_store().recommend(
        user,
        limit,
        scene=scene,
        age=age,
        gender=gender,
        exclude_ids=exclude_ids or (),
        clicked_ids=clicked_ids or (),
        interests=interests or (),
        **get_filter_arguments(context),
    )
    if as_json:
        print_matches(recommendations, True)
    else:
        print_recommendations(recommendations)


def print_recommendations(recommendations: Sequence[Recommendation]) -> None:
    """Print `recommendations` as a table."""
    from understanding.cli.terminal import print_table

    rows = [
        (f"{item.score:.2f}", item.id, item.title[:RECOMMENDATION_TITLE_LENGTH], item.reason)
        for item in recommendations
    ]
    print_table(["score", "id", "title", "reason"], rows)


@app.command("features")
def export_features(
    output_path: Annotated[Path, Option("--out", "-o", description="The Parquet file to write.")],
    model: Annotated[
        str | None, Option(description="A click model version, such as clicks@2. Default: the active one.")
    ] = None,
) -> None:
    """Write the features and labels of each recent impression, with a manifest, for training another ranker."""
    from understanding.behaviour import feature_export
    from understanding.store.workspace import Workspace

    version_number = _parse_click_version(model) if model else None
    row_count = feature_export.export_features(Workspace(create=False), output_path, version_number)
    log.info("Wrote %s impressions to %s", f"{row_count:,}", output_path)


def _parse_click_version(version_label: str) -> int:
    digits = version_label.removeprefix("clicks@")
    if not digits.isdecimal():
        raise UserError(f"--model {version_label!r} is not a version of the click model; write it like clicks@2")
    return int(digits)


@app.command("experiment")
def compare_experiment_arms(as_json: JsonOption = False) -> None:
    """Compare the two arms of the experiment that the settings declare."""
    from understanding.behaviour.archive import open_archive
    from understanding.behaviour.experiment import compare_arms, validate_experiment
    from understanding.cli.terminal import print_table
    from understanding.store.workspace import Workspace

    workspace = Workspace(create=False)
    with workspace.begin_read() as db:
        validate_experiment(db, workspace.settings)
    open_archive(workspace)
    report = compare_arms(workspace.settings)
    if as_json:
        checks = {"sample_ratio_p": report.sample_ratio_p, "has_request_ids": report.has_request_ids}
        for comparison in report.comparisons:
            print(json.dumps(comparison._asdict() | checks))
        return
    header = ["measure", "users in a", "users in b", "a", "b", "b - a", "95% interval"]
    print_table(header, map(_format_comparison, report.comparisons))
    print(f"Sample ratio: p = {report.sample_ratio_p:.2g}")


def _format_comparison(comparison: ArmComparison) -> list[object]:
    return [
        comparison.measure,
        comparison.users_a,
        comparison.users_b,
        f"{comparison.a:.4g}",
        f"{comparison.b:.4g}",
        f"{comparison.difference:+.3g}",
        f"{comparison.low:+.3g} to {comparison.high:+.3g}",
    ]
