"""The `backtest` command."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from understanding.cli.queries import JsonOption, LimitOption, open_store
from understanding.cli.terminal import print_json_lines, print_table

app = Typer()
log = logging.getLogger(__name__)


@app.command("backtest")
def run_backtest(
    limit: LimitOption = 10,
    since: Annotated[
        str | None, Option(description="Replay the events from this time. Default: the last tenth of the engagements.")
    ] = None,
    held_out: Annotated[
        Path | None, Option(description="Score today's lists against this file of events, which is not loaded.")
    ] = None,
    requests: Annotated[int, Option(ge=1, description="The maximum number of requests to sample.")] = 1000,
    as_json: JsonOption = False,
) -> None:
    """Score the final lists of `recommend` on the store's own events, beside popular, trending and item-kNN."""
    report = open_store().backtest(limit, since=since, held_out=held_out, requests=requests)
    for warning in report.warnings:
        log.warning("%s", warning)
    if as_json:
        print_json_lines([report])
        return
    period = f"from {report.start:%Y-%m-%d %H:%M} UTC" if report.start else f"for {held_out}"
    print(f"{report.request_count:,} requests {period}, with {', '.join(report.models) or 'no trained model'}\n")
    _print_values(
        ["method", f"hit@{limit}", f"ndcg@{limit}", "coverage", "new items"],
        {name: list(metrics.model_dump().values()) for name, metrics in report.methods.items()},
    )
    print()
    _print_values(["after", "hit rate"], {stage: [hit_rate] for stage, hit_rate in report.stages.items()})
    print()
    _print_values(
        ["source", "recall", "of lists", "of hits", "only source of hits"],
        {name: list(contribution.model_dump().values()) for name, contribution in report.sources.items()},
    )


def _print_values(header: list[str], values_by_name: dict[str, list[float]]) -> None:
    print_table(header, [(name, *(f"{value:.3f}" for value in values)) for name, values in values_by_name.items()])
