"""The tables of settings.toml that shape the served lists: moderation, timeliness, pools, rules and experiments."""

import math
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from understanding.profile import Action, Kind, Measure, QualityLabel, TtlClass, VideoDefect
from understanding.results import ArmName

RULE_SELECTORS = ("item", "author", "source", "category", "tag")
"""The keys of a rule that select its items."""
RANKER_TASKS = ("clicks", "rating")
MAX_LIFETIME = 10_000
"""In hours, days or weeks. It keeps every `stale_at` within the range of `datetime`."""
_ACTION_BY_OPTION = {"position": "pin", "factor": "boost", "limit": "cap", "per": "cap"}
_REQUIRED_OPTION_BY_ACTION = {"boost": "factor", "cap": "limit"}


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


NameList = Annotated[list[str], BeforeValidator(_wrap_in_list), Field(min_length=1)]
"""One name, or a list of which any may match."""
Fraction = Annotated[float, Field(ge=0, le=1)]


class ModerationRuleSettings(BaseModel):
    """A `[moderation.NAME]` table: quarantines the items that meet all of its conditions, with NAME as the reason."""

    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    enabled: bool = True
    min: dict[QualityLabel, Annotated[float, Field(gt=0, le=1)]] = {}
    """The lowest score of each label."""
    contact_details: bool = False
    """Whether the item must have contact details."""
    video_defects: list[VideoDefect] = []
    """The video must have one of these, if any are listed."""
    source: NameList | None = None
    exempt_sources: NameList | None = None
    exempt_authors: NameList | None = None

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        if self.enabled and not (self.min or self.contact_details or self.video_defects):
            raise ValueError("a moderation rule needs `min`, `contact_details` or `video_defects`")
        return self


DEFAULT_MODERATION_RULES: dict[str, dict[str, Any]] = {
    "scam": {"min": {"scam": 0.5}},
    "advertisement": {"min": {"advertisement": 0.8}, "contact_details": True},
    "offensive": {"min": {"offensive": 0.9}},
}


def _merge_default_rules(tables: object) -> object:
    """Add the default rules to `tables`. A table with a default rule's name replaces only the keys that it has."""
    if not isinstance(tables, dict):
        return tables
    merged_tables = {
        name: DEFAULT_MODERATION_RULES.get(name, {}) | table if isinstance(table, dict) else table
        for name, table in tables.items()
    }
    return DEFAULT_MODERATION_RULES | merged_tables


ModerationRules = Annotated[
    dict[str, ModerationRuleSettings], BeforeValidator(_merge_default_rules), Field(validate_default=True)
]


def _validate_lifetime(lifetime: float) -> float:
    if not (0 < lifetime <= MAX_LIFETIME or lifetime == math.inf):
        raise ValueError(f"use a positive number up to {MAX_LIFETIME:,}, or inf for items that never go stale")
    return lifetime


Lifetime = Annotated[float, AfterValidator(_validate_lifetime)]


class TimelinessSettings(BaseModel):
    """The `[timeliness]` table: the lifetime of each `ttl_class`, in the unit that is its name."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    hours: Lifetime = 12
    days: Lifetime = 3
    weeks: Lifetime = 3
    categories: dict[str, TtlClass] = {}
    """The `ttl_class` of all items in a class of the taxonomy, by the class's id, path or alias."""

    def get_lifetime(self, ttl_class: TtlClass) -> timedelta | None:
        """Return the time from publication until an item of `ttl_class` goes stale, or None if it never does."""
        unit_count = getattr(self, ttl_class, math.inf)
        return None if unit_count == math.inf else timedelta(**{ttl_class: unit_count})


class PoolSettings(BaseModel):
    """A `[pools.NAME]` table: the `size` items with the highest `rank_by` that pass the bounds and filters."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    rank_by: Measure | None = None
    """By default, the target that `scene_targets` gives `scene`."""
    scene: str | None = Field(None, min_length=1)
    """The scene whose estimates are ranked and bounded. By default, the main scene."""
    min: dict[Measure, float] = {}
    max: dict[Measure, float] = {}
    min_exposures: int = Field(0, ge=0)
    """The fewest impressions that an item must have had, in all scenes."""
    max_age_days: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The greatest age since publication, or else since arrival."""
    size: PositiveInt = 1000
    kind: Kind | None = None
    source: str | None = None
    category: str | None = None
    tag: str | None = None


class RuleSettings(BaseModel):
    """A `[[rules]]` table: pins, boosts, blocks or caps the items that match all of its `RULE_SELECTORS`."""

    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    action: Literal["pin", "boost", "block", "cap"]
    item: NameList | None = None
    author: NameList | None = None
    source: NameList | None = None
    category: NameList | None = None
    tag: NameList | None = None

    position: PositiveInt = 1
    """The 1-based position of a pin."""
    factor: float = Field(1, gt=0, allow_inf_nan=False)
    """The multiplier of a boost."""
    limit: PositiveInt = 1
    """The maximum number of a cap's items in one list."""
    per: Literal["author", "source", "category"] | None = None
    """If set, a cap's `limit` applies separately to each value of this field."""

    scene: NameList | None = None
    start: datetime | None = None
    end: datetime | None = None

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        for option, action in _ACTION_BY_OPTION.items():
            if option in self.model_fields_set and action != self.action:
                raise ValueError(f"`{option}` belongs to a {action} rule, and this is a {self.action} rule")
        required_option = _REQUIRED_OPTION_BY_ACTION.get(self.action)
        if required_option and required_option not in self.model_fields_set:
            raise ValueError(f"a {self.action} rule needs `{required_option}`")
        if not self.per and not any(getattr(self, selector) for selector in RULE_SELECTORS):
            raise ValueError(f"a rule needs at least one of {', '.join(RULE_SELECTORS)}")
        return self


class ArmSettings(BaseModel):
    """An `[experiment.a]` or `[experiment.b]` table: how that arm differs from the other settings."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    models: list[Annotated[str, Field(pattern=r"^(clicks|rating|fusion|probe)@[1-9]\d{0,8}$")]] = []
    """Versions, such as `clicks@3`, that replace the active ones."""
    pool: str | None = None
    rules: list[RuleSettings] = []
    """These apply in addition to the top-level rules."""
    probe_share: Fraction | None = None
    action_weights: dict[Action, float] | None = None
    external: bool = False
    """Whether the team's own ranker serves this arm."""

    @property
    def version_by_task(self) -> dict[str, int]:
        """The version number of each of `models`."""
        return {label.partition("@")[0]: int(label.partition("@")[2]) for label in self.models}

    @model_validator(mode="after")
    def _validate_models(self) -> Self:
        tasks = self.version_by_task.keys()
        if len(tasks) < len(self.models) or tasks >= set(RANKER_TASKS):
            raise ValueError("`models` takes one version of each task, and either clicks or rating")
        return self


class ExperimentSettings(BaseModel):
    """The `[experiment]` table: an A/B test of two ways to serve recommendations."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    name: str
    start: datetime
    share: float = Field(0.5, gt=0, lt=1)
    """The share of users who are in arm b."""
    versions: tuple[PositiveInt, PositiveInt] | None = None
    """The version of the ranking model in each arm. It is the short form of the arms' `models`."""
    a: ArmSettings = Field(default_factory=ArmSettings)
    b: ArmSettings = Field(default_factory=ArmSettings)

    @property
    def arms(self) -> dict[ArmName, ArmSettings]:
        """The settings of each arm, by its name."""
        return {"a": self.a, "b": self.b}

    def list_version_numbers(self, task: str) -> set[int]:
        """Return the versions of `task` that an arm may serve. `versions` counts for both `RANKER_TASKS`."""
        numbers = {arm.version_by_task[task] for arm in self.arms.values() if task in arm.version_by_task}
        return numbers.union(self.versions or ()) if task in RANKER_TASKS else numbers

    @model_validator(mode="after")
    def _validate_versions(self) -> Self:
        if self.versions and (self.a.models or self.b.models):
            raise ValueError("set either `versions` or the arms' `models`, not both")
        return self
