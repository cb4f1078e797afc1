"""The records other than the profile that the Python and HTTP interfaces return."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import Field

from understanding.profile import Kind, Profile, Record, TopicKind

ArmName = Literal["a", "b"]
ProbeReason = Literal["promising", "exploring"]
SearchOrder = Literal["relevance", "newest"]


class EditorAction(Record):
    """One request by an editor, as the log holds it."""

    id: int
    kind: str
    """Such as `correct`, `take down`, `restore` or `decide name`."""
    details: dict[str, str]
    item_count: int
    made_by: str
    made_at: datetime
    undone_by: str | None = None
    undone_at: datetime | None = None


class Receipt(Record):
    """The outcome of one submitted row."""

    id: str | None = None
    outcome: str
    """`new`, `edited`, `unchanged`, `deleted`, `taken down`, `comment` or `failed`. For an event, `recorded`,
    `erased user` or `failed`."""
    error: str | None = None
    warnings: list[str] = []
    """A message for each field of the row that was ignored."""


class HiddenItem(Record):
    """An item that no read returns, but whose content is kept until its grace period ends."""

    id: str
    title: str
    reason: Literal["expiry", "takedown"]
    purged_at: datetime
    """The time after which the next ingestion purges it."""


class Change(Record):
    """The current state of an item that has changed."""

    id: str
    profile: Profile | None
    """None if the item was taken down or does not match the filters."""
    filtered_out: bool = Field(False, exclude_if=lambda filtered_out: not filtered_out)
    """Whether the item still exists and only does not match the filters. If so, the change is not a deletion."""
    changed_at: datetime | None = None
    embeddings: dict[str, list[float]] | None = Field(None, exclude_if=lambda embeddings: embeddings is None)
    """The item's vector in each space that has one, if the request asked for them."""


class Changes(Record):
    """One page of changes. `more` is true if another page follows."""

    changes: list[Change]
    cursor: str
    """The `since` of the next request."""
    more: bool
    embedding_versions: dict[str, str] | None = Field(None, exclude_if=lambda versions: versions is None)
    """The version of each vector space, if the request asked for embeddings."""


class RunResult(list[str]):
    """A message for each bad row and failed stage of a run, so it is empty if nothing failed."""

    def __init__(self, messages: Iterable[str], changed_ids: list[str]) -> None:
        super().__init__(messages)
        self.changed_ids = changed_ids
        """The items that were ingested, processed or taken down during the run, also by other processes."""


class Match(Record):
    """An item in a ranked list."""

    id: str
    score: float
    title: str
    kind: Kind


class SearchMatch(Match):
    """An item that a search found, with the passage that best matches the query."""

    snippet: str
    """Plain text, which is not escaped."""
    highlights: list[tuple[int, int]]
    """The start and end character offsets of each match in `snippet`."""
    published_at: datetime | None


class Recommendation(Match):
    """A recommended item, with the recall method that found it and the model that ranked it."""

    reason: str
    cover: str | None
    """The cover to show in this impression. Log it with the event, so that the covers can be compared."""
    model: str | None
    request_id: str
    """Identifies the list. Log it with the event, so that an experiment counts the impression."""


class Assignment(Record):
    """A user's arm in the current experiment."""

    experiment: str
    arm: ArmName
    external: bool
    """Whether the team's own ranker serves this arm."""
    request_id: str
    """A new id for one list that this arm serves. Log it with the list's events."""


class ProbeTurn(Match):
    """An entry of the probing queue."""

    exposures: int
    """The number of impressions to give the item."""
    reason: ProbeReason


class PoolMember(Match):
    """An item of a candidate pool. `score` is the estimate that the pool ranks by."""

    exposures: int
    """The item's impression count, in all scenes."""
    confidence: float
    """The weight of the item's own impressions in the estimate, from 0 to 1."""
    entered_at: datetime
    """The time since which the item has been in the pool without interruption."""


class PredictionAccuracy(Record):
    """How well items' first predictions of one measure match the rates that those items then had."""

    measure: str
    items: int
    mae: float
    baseline_mae: float
    """The mean absolute error of predicting the mean realised rate for every item."""
    spearman: float | None
    """None, like the hit rates, if the predictions or the rates are all equal."""
    hit_rates: dict[str, float]
    """For the top `5%` and `20%`: the fraction of the items with the highest rates that had the highest predictions."""
    random_hit_rates: dict[str, float]
    """The expected `hit_rates` of a random order."""


class AllocationOutcome(Record):
    """The mean rate of the items that the probing queue first chose by priority, and of those it drew at random."""

    measure: str
    promising_items: int
    promising_rate: float | None
    random_items: int
    random_rate: float | None


class ProbeReport(Record):
    """Shows whether probing by predicted rates does better than random allocation."""

    items: int
    """The number of items that reached `well_exposed` impressions after their first prediction."""
    predictions: list[PredictionAccuracy]
    allocations: list[AllocationOutcome]


class Topic(Record):
    """A topic or a tag cluster. `items` is its member count."""

    id: str
    kind: TopicKind
    title: str
    words: list[str]
    """For a cluster, its tags."""
    items: int = 0
    heat: float | None = None


class Evidence(Record):
    """One source of a fact."""

    item_id: str | None
    text: str
    """The sentence, or the file and line."""


class Fact(Record):
    """A triple of the knowledge graph."""

    head: str
    relation: str
    tail: str
    confidence: float
    support: int
    """The number of items and files that state the fact."""
    state: Literal["accepted", "weak", "overruled", "predicted"]
    evidence: list[Evidence] = []


class Neighbourhood(Record):
    """One node of the knowledge graph and the facts around it. `items` counts the items that mention it."""

    name: str
    type: str | None
    aliases: list[str]
    hypernyms: list[str]
    """Nearest first."""
    items: int
    facts: list[Fact]
    similar: list[str]
