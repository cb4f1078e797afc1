"""Commands that correct profiles, generate labels, and train on both."""

import getpass
import json
import logging
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option, Typer

from understanding.cli.filters import FilterCommand, get_filter_arguments
from understanding.cli.ingest import MAX_REPORTED_ERRORS, PARTIAL_FAILURE_EXIT_CODE
from understanding.cli.queries import JsonOption, LimitOption, open_store
from understanding.cli.terminal import MAX_TITLE_LENGTH, print_json_lines, print_table
from understanding.errors import UserError

if TYPE_CHECKING:
    from understanding.profile import Correction, Profile

app = Typer()
log = logging.getLogger(__name__)

TaskArgument = Literal["category", "tags", "entities"]
EditorOption = Annotated[str | None, Option(description="The editor's name. By default, your login.")]


def _print_corrections(listed_corrections: Sequence[Correction], as_json: bool) -> None:
    if as_json:
        print_json_lines(listed_corrections)
        return
    rows = [
        (
            correction.id,
            correction.item_id,
            correction.revision,
            correction.summary,
            correction.made_by,
            f"{correction.made_at:%Y-%m-%d %H:%M}",
            correction.undone_by or "",
        )
        for correction in listed_corrections
    ]
    print_table(["number", "item", "revision", "correction", "by", "at (UTC)", "undone by"], rows)


def _describe_review_cause(profile: Profile) -> str | float:
    if profile.moderation and profile.is_quarantined:
        return f"quarantined: {', '.join(profile.moderation.reasons)}"
    return profile.category.score if profile.category and not profile.lost_corrections else "lost correction"


def _parse_entity_option(value: str) -> dict[str, str]:
    text, separator, entity_type = value.rpartition("=")
    if not separator:
        raise UserError(f"--entity {value!r} has no type; write it like 小威=person")
    return {"text": text, "type": entity_type}


def _parse_assignments(option: str, values: Sequence[str] | None, example: str) -> dict[str, str]:
    """Return the value of each NAME=VALUE in `values`, by name."""
    assignments = {}
    for text in values or ():
        name, separator, value = text.partition("=")
        if not separator:
            raise UserError(f"{option} {text!r} has no value; write it like {example}")
        assignments[name] = value
    return assignments


@app.command()
def correct(
    id: str,
    category: Annotated[str | None, Option(description="A class's id, path or alias.")] = None,
    add_tag: list[str] | None = None,
    remove_tag: list[str] | None = None,
    entity: Annotated[
        list[str] | None, Option(description="TEXT=TYPE, at every occurrence. TEXT=none unmarks it.")
    ] = None,
    quality: Annotated[list[str] | None, Option(description="LABEL=yes or LABEL=no, such as scam=no.")] = None,
    ttl_class: Annotated[str | None, Option(description="hours, days, weeks or evergreen.")] = None,
    region: Annotated[
        list[str] | None, Option(description="A code or name. Repeat it for all regions, or give none.")
    ] = None,
    local: Annotated[bool | None, Option(description="Recommend the item only to users in its regions.")] = None,
    cover: Annotated[str | None, Option(description="A cover's number from 1, a picture's URL, or supplied.")] = None,
    cover_at: Annotated[float | None, Option(description="Make a cover of the frame at this second.")] = None,
    crop: Annotated[list[str] | None, Option(description="RATIO=LEFT,TOP,WIDTH,HEIGHT, in the cover's pixels.")] = None,
    image_role: Annotated[list[str] | None, Option(description="NUMBER=ROLE, such as 2=banner.")] = None,
    image_text: Annotated[list[str] | None, Option(description="NUMBER=TEXT, all of a picture's text.")] = None,
    keep: Annotated[bool, Option("--keep", description="Make this the kept copy among its duplicates.")] = False,
    not_copy_of: Annotated[list[str] | None, Option(description="The id of a wrongly matched duplicate.")] = None,
    by: EditorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct an item's category, tags or another field. A correction survives reruns and new models."""
    entities = [_parse_entity_option(value) for value in entity or ()]
    boxes_by_ratio = _parse_assignments("--crop", crop, "1:1=0,40,500,500")
    roles = _parse_assignments("--image-role", image_role, "2=banner")
    texts = _parse_assignments("--image-text", image_text, "2=TEXT")
    new_corrections = open_store().correct(
        id,
        by=by or getpass.getuser(),
        category=category,
        add_tags=add_tag or [],
        remove_tags=remove_tag or [],
        entities=entities,
        quality=_parse_assignments("--quality", quality, "scam=yes or scam=no"),
        ttl_class=ttl_class,
        regions=[] if region == ["none"] else region,
        local=local,
        cover=cover,
        cover_at_s=cover_at,
        crops={ratio: box.split(",") for ratio, box in boxes_by_ratio.items()},
        images={name: {"role": roles.get(name), "text": texts.get(name)} for name in roles | texts},
        keep=keep,
        not_copy_of=not_copy_of or [],
    )
    _print_corrections(new_corrections, as_json)


@app.command()
def moderate(
    ids: list[str],
    status: Annotated[Literal["quarantined", "allowed"], Option(description="It overrides the rules.")],
    reason: Annotated[str | None, Option(description="A short reason, such as spam.")] = None,
    duplicates: Annotated[bool, Option("--duplicates", description="Give their duplicates the status too.")] = False,
    by: EditorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Quarantine or allow items. The decision is a correction, so it lasts until you undo it."""
    from understanding.services.processing import publish_changes
    from understanding.store.workspace import Workspace

    store = open_store()
    new_corrections = store.moderate(ids, status, by=by or getpass.getuser(), reason=reason, duplicates=duplicates)
    _print_corrections(new_corrections, as_json)
    if status == "quarantined":
        group_profiles = store.get_many({member_id for item_id in ids for member_id in store.copies(item_id)})
        if live_ids := sorted(profile.id for profile in group_profiles if not profile.is_quarantined):
            log.warning("These duplicates are still live: %s. Pass --duplicates to include them", ", ".join(live_ids))
    publish_changes(Workspace(create=False))


@app.command()
def publishers(
    kind: Annotated[Literal["source", "author"], Argument()] = "source",
    limit: LimitOption = 50,
    as_json: JsonOption = False,
) -> None:
    """List each source's or author's rates of quarantined, duplicate and clickbait items in the last 28 days."""
    publisher_rates = open_store().publisher_rates(kind, limit)
    if as_json:
        print_json_lines(publisher_rates)
        return
    rows = [(rates.name, rates.items, rates.quarantined, rates.duplicate, rates.clickbait) for rates in publisher_rates]
    print_table([kind, "items", "quarantined", "duplicate", "clickbait"], rows)


@app.command()
def corrections(
    id: Annotated[str | None, Argument()] = None, limit: LimitOption = 100, as_json: JsonOption = False
) -> None:
    """List the corrections of one item or of all, newest first."""
    _print_corrections(open_store().corrections(id, limit), as_json)


@app.command()
def undo(numbers: list[int], by: EditorOption = None) -> None:
    """Undo corrections, by their numbers."""
    store = open_store()
    undone_corrections = [store.undo(number, by=by or getpass.getuser()) for number in numbers]
    _print_corrections(undone_corrections, as_json=False)


@app.command(cls=FilterCommand)
def review(context: Context, limit: LimitOption = 20, as_json: JsonOption = False) -> None:
    """List the items that most need an editor: quarantines, lost corrections, and then the least certain categories."""
    profiles = open_store().review_queue(limit, **get_filter_arguments(context))
    if as_json:
        print_json_lines(profiles)
        return
    rows = [
        (
            profile.id,
            "/".join(profile.category.path) if profile.category else "",
            _describe_review_cause(profile),
            profile.headline[:MAX_TITLE_LENGTH],
        )
        for profile in profiles
    ]
    print_table(["id", "category", "score", "title"], rows)


@app.command(cls=FilterCommand)
def generate_labels(
    context: Context,
    task: TaskArgument,
    limit: Annotated[int | None, Option(ge=0, description="By default, what is left of today's budget.")] = None,
    discard: Annotated[bool, Option("--discard", description="Instead, delete all answers for the task.")] = False,
) -> None:
    """Have the configured language model label the most useful items."""
    filters = get_filter_arguments(context)
    if discard:
        if filters or limit is not None:
            raise UserError("--discard deletes all answers for the task, so it takes no filter and no --limit")
        print(f"{task}: {open_store().discard_generated_labels(task):,} answers discarded")
        return
    report = open_store().generate_labels(task, limit, **filters)
    for item_id, cause in islice(report.errors.items(), MAX_REPORTED_ERRORS):
        log.error("%s: %s", item_id, cause)
    print(report)
    if report.errors:
        raise Exit(PARTIAL_FAILURE_EXIT_CODE)


@app.command()
def labels(
    task: Literal["category", "tags", "entities", "quality"],
    generated: Annotated[bool, Option("--generated", description="Add the model-labelled items.")] = False,
) -> None:
    """Print the corrected items as JSON Lines that `train` reads."""
    from understanding.learning.retraining.labels import (
        load_corrected_profiles,
        load_model_labelled_profiles,
        to_training_rows,
    )
    from understanding.profile import MODEL_LABELLED
    from understanding.store.workspace import Workspace

    with Workspace(create=False).begin_read() as db:
        for profile in load_corrected_profiles(db, task):
            for row in to_training_rows(profile, task):
                print(json.dumps(row, ensure_ascii=False))
        for profile in load_model_labelled_profiles(db, task) if generated else ():
            for row in to_training_rows(profile, task):
                print(json.dumps(row | {"provenance": MODEL_LABELLED}, ensure_ascii=False))


@app.command()
def retrain(force: Annotated[bool, Option("--force", description="Even if no label is new.")] = False) -> None:
    """Train on the corrections and generated labels, and promote each candidate that beats the active model."""
    from understanding.learning.retraining.corrections import promote_candidate, train_candidates
    from understanding.store.workspace import Workspace

    workspace = Workspace(create=False)
    for result in train_candidates(workspace, force=force):
        print(result.summary)
        if result.version and workspace.settings.approve_retrained:
            log.info("To approve it: understanding models promote %s@%s", result.task, result.version)
        elif result.version:
            print(promote_candidate(workspace, result))
