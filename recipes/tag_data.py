"""Load the rows on which the tag starters are trained, as jobs that keep their encoder pass for every later step."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from corpora import load_rows
from encoder_corpus import is_held_out
from understanding.components import Categorise, Entities, Language
from understanding.item import Item
from understanding.learning.inference import create_setup, run_stages
from understanding.pipeline.stage import Job
from understanding.pipeline.task import create_item
from understanding.text.normalise import fold_text

JUDGEMENTS_PATH = Path(__file__).with_name("examples") / "tag_judgements.tsv"
MAX_ROW_COUNTS = {"csl": 800, "toutiao": 1000, "toutiao_large": 3500, "inspec": 250, "kpcrowd": 80}
HOLDOUT_DATASETS = ("toutiao", "toutiao_large")
"""Only the held-out rows of these are used: the encoder and the keyword counts have seen the keywords of the others."""
MAX_BODY_LENGTH = 1500
# kpcrowd labels about fifty phrases a story, far more than a feed needs, so only the frequent ones are used.
MIN_PHRASE_OCCURRENCES = 2
MIN_WORD_OCCURRENCES = 3

_JOINED_TITLE_PATTERN = re.compile(r"(.{8,36}?)(?=新浪\w\w讯|本报讯|\s{2,}|[⊙□■　]|文[/／]|导语)(.+)", re.DOTALL)
"""A THUCNews article starts with its title, which a byline or white space follows."""


class TaggedJob(NamedTuple):
    """A row with the keywords that its data set gives it, folded."""

    dataset: str
    job: Job
    tags: list[str]


class JudgedJob(NamedTuple):
    """A row with model-labelled judgements of the tags that earlier models proposed for it."""

    job: Job
    kept_phrases: list[str]
    rejected_phrases: list[str]
    interest_tags: list[str]
    """The names of the built-in tags that fit it."""


def _is_frequent(tag: str, text: str) -> bool:
    return text.count(tag) >= (MIN_PHRASE_OCCURRENCES if " " in tag else MIN_WORD_OCCURRENCES)


def _iter_tagged_items(data_directory: Path, dataset: str) -> Iterator[tuple[Item, list[str]]]:
    for row in load_rows(data_directory, dataset):
        if dataset in HOLDOUT_DATASETS and not is_held_out(row["title"]):
            continue
        item = create_item(title=row["title"], body=row.get("body", "")[:MAX_BODY_LENGTH])
        tags = [fold_text(tag) for tag in row["tags"]]
        if dataset == "kpcrowd":
            text = f"{item.title} {item.body}".lower()
            tags = [tag for tag in tags if _is_frequent(tag, text)]
        if tags:
            yield item, tags


def create_jobs(items: Sequence[Item]) -> list[Job]:
    """Return a job for each of `items`, with the outputs of the stages that come before the tag stages."""
    return list(chain.from_iterable(run_stages([Language, Entities, Categorise], create_setup(), items)))


def load_tagged_jobs(data_directory: Path, dataset: str) -> list[TaggedJob]:
    """Return the first `train` rows of `dataset` that have keywords."""
    tagged_items = list(_iter_tagged_items(data_directory, dataset))[: MAX_ROW_COUNTS[dataset]]
    jobs = create_jobs([item for item, _ in tagged_items])
    return [TaggedJob(dataset, job, tags) for job, (_, tags) in zip(jobs, tagged_items, strict=True)]


def _split_names(cell: str) -> list[str]:
    return cell.split("|") if cell else []


def load_judged_jobs(data_directory: Path) -> list[JudgedJob]:
    """Return the rows that JUDGEMENTS_PATH refers to, each with the body and source tags that were judged."""
    with JUDGEMENTS_PATH.open(encoding="utf-8", newline="") as lines:
        judgements = list(csv.DictReader(lines, delimiter="\t"))
    datasets = {judgement["id"].rpartition("-")[0] for judgement in judgements}
    rows_by_id = {row["id"]: row for dataset in datasets for row in load_rows(data_directory, dataset)}
    items = []
    for judgement in judgements:
        row = rows_by_id[judgement["id"]]
        title, body = row["title"], row.get("body", "")
        if not title:
            title, body = _JOINED_TITLE_PATTERN.match(body).groups()
        source_tags = row["tags"] if judgement["has_source_tags"] else []
        items.append(create_item(title=title, body=body[: int(judgement["body_length"])], tags=source_tags))
    return [
        JudgedJob(job, *(_split_names(judgement[column]) for column in ("kept", "rejected", "interest_tags")))
        for job, judgement in zip(create_jobs(items), judgements, strict=True)
    ]
