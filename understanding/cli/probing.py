"""Commands of the probing loop: the probing queue, its report, and the pools that items graduate into."""

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

from understanding.cli.filters import FilterCommand, get_filter_arguments
from understanding.cli.queries import JsonOption, open_store, print_matches

if TYPE_CHECKING:
    from understanding.results import AllocationOutcome, PredictionAccuracy

app = Typer()

TITLE_LENGTH = 50


@app.command("probe-queue", cls=FilterCommand)
def print_probe_queue(
    context: Context,
    budget: Annotated[int, Option(ge=1, description="The number of impressions to allocate.")],
    target: Annotated[
        str | None,
        Option(description="The measure to rank by. Default: the scene's target, or the weighted sum of the actions."),
    ] = None,
    scene: Annotated[str | None, Option(description="The scene whose estimates and target are used.")] = None,
    seed: Annotated[int | None, Option(description="The seed of the random part of the allocation.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", description="Print the allocation, and do not record it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Allocate impressions to items that have had few: most by predicted rate, and the rest at random."""
    from understanding.cli.terminal import print_table

    filters = get_filter_arguments(context)
    turns = open_store().probe_queue(budget, target=target, scene=scene, seed=seed, dry_run=dry_run, **filters)
    if as_json:
        print_matches(turns, True)
        return
    rows = [(turn.exposures, turn.reason, f"{turn.score:.3g}", turn.id, turn.title[:TITLE_LENGTH]) for turn in turns]
    print_table(["impressions", "reason", "score", "id", "title"], rows)


@app.command("probe-report")
def print_probe_report(as_json: JsonOption = False) -> None:
    """Compare items' first predictions with their realised rates, beside random allocation."""
    from understanding.cli.terminal import print_table

    report = open_store().probe_report()
    if as_json:
        print(report.model_dump_json())
        return
    print(f"Items that became well exposed after their first prediction: {report.items:,}")
    if report.predictions:
        header = ["measure", "items", "MAE", "MAE of the mean", "Spearman", "hit rate (random)"]
        print_table(header, map(_format_accuracy, report.predictions))
    if report.allocations:
        print("Realised rates of the probed items:")
        header = ["measure", "chosen by priority", "items", "drawn at random", "items"]
        print_table(header, map(_format_outcome, report.allocations))


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _format_accuracy(accuracy: PredictionAccuracy) -> list[object]:
    hit_rates = [
        f"top {name}: {hit_rate:.2f} ({accuracy.random_hit_rates[name]:.2f})"
        for name, hit_rate in accuracy.hit_rates.items()
    ]
    metrics = map(_format_number, (accuracy.mae, accuracy.baseline_mae, accuracy.spearman))
    return [accuracy.measure, accuracy.items, *metrics, ", ".join(hit_rates)]


def _format_outcome(outcome: AllocationOutcome) -> list[object]:
    return [
        outcome.measure,
        _format_number(outcome.promising_rate),
        outcome.promising_items,
        _format_number(outcome.random_rate),
        outcome.random_items,
    ]


@app.command("pool")
def list_pool_items(
    name: str, limit: Annotated[int | None, Option("--limit", "-k", ge=1)] = None, as_json: JsonOption = False
) -> None:
    """List the items of a pool that the settings declare, by descending score."""
    from understanding.cli.terminal import print_table

    members = open_store().pool(name, limit)
    if as_json:
        print_matches(members, True)
        return
    rows = [
        (
            f"{member.score:.3g}",
            member.exposures,
            f"{member.confidence:.2f}",
            f"{member.entered_at:%Y-%m-%d %H:%M}",
            member.id,
            member.kind,
            member.title[:TITLE_LENGTH],
        )
        for member in members
    ]
    print_table(["score", "impressions", "confidence", "entered (UTC)", "id", "kind", "title"], rows)
