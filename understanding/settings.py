"""The workspace and its settings: `settings.toml` in the workspace, overridden by `UNDERSTANDING_*` variables."""

import hashlib
import logging
import os
import re
import tomllib
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from content_models.model_names import SHARED_ENCODER
from understanding.errors import InvalidSettingsError, UserError
from understanding.profile import Action, LabelTask, Measure
from understanding.serving_settings import (
    ArmSettings,
    ExperimentSettings,
    Fraction,
    ModerationRules,
    ModerationRuleSettings,
    PoolSettings,
    RuleSettings,
    TimelinessSettings,
)


def validate_source_name(name: str) -> str:
    """Return `name`, or raise UserError if it is not a valid source name."""
    if not re.fullmatch(r"[^:\s][^:\n]{0,63}", name):
        raise UserError(
            f"{name!r} cannot name a source: use up to 64 characters and no colon, which separates it from an item's id"
        )
    return name


def _validate_host_pattern(pattern: str) -> str:
    if not re.fullmatch(r"(\*\.[\w-]+\.)?[\w.-]+(:\d+)?|\[[\da-fA-F:]+\](:\d+)?", pattern):
        raise ValueError(
            f"{pattern!r} is no host pattern; use a form such as cdn.example.com, *.example.com or 10.0.0.5:9000"
        )
    return pattern.lower()


def _validate_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding; use a name such as utf-8, gbk or shift_jis") from None
    return encoding


def _validate_base_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise ValueError("use a URL such as http://localhost:8000/v1, with no query, and put any key in `api_key`")
    return url


def _validate_api_key(api_key: SecretStr) -> SecretStr:
    """Strip `api_key`, and refuse one that is invalid in a header, which the HTTP library's error would quote."""
    stripped_key = api_key.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]*", stripped_key):
        raise ValueError("an API key must be printable ASCII, with no spaces")
    return SecretStr(stripped_key)


def _validate_header_value(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~][ -~]*", value.get_secret_value()):
        raise ValueError("a header's value must be printable ASCII; percent-encode other characters in a URL")
    return value


HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


def _parse_location(value: object) -> object:
    """Return a remote URL as a string, and a local path or `file://` URL as a Path."""
    if not isinstance(value, str):
        return value
    location = value.removeprefix("file://")
    return location.rstrip("/") if "://" in location else Path(location)


_TEMPLATE_EXPRESSION = re.compile(r"\{\{\s*[A-Za-z_]\w*\s*(?:[.|][^{}]*)?\}\}")
"""A variable in double braces. It does not match a PostgreSQL array literal, such as '{{a,b},{c,d}}'."""


class SourceSettings(BaseModel):
    """A `[sources.NAME]` table: the location of one partner's feed, and how its rows are read."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    path: Annotated[Path | str | None, BeforeValidator(_parse_location)] = None
    storage_options: dict[str, Any] = Field({}, repr=False)
    database: SecretStr | None = None
    query: str | None = None
    incremental: bool = False
    partition: Literal["day", "hour"] = "day"
    """The period that a template in `path` or `query` is rendered for."""
    feed_url: SecretStr | None = None
    """Of an RSS, Atom or JSON Feed. It may contain a token."""
    schedule: str | None = None

    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = None
    """Of the source's text files. If it is None, each file's encoding is detected."""
    rows: str | None = None
    columns: dict[str, str | list[str]] = {}
    tag_separator: str | None = Field(None, min_length=1)
    deleted_values: list[str | int] | None = None
    timezone: ZoneInfo | None = None
    expire_days: PositiveFloat | None = None

    media_hosts: list[Annotated[str, AfterValidator(_validate_host_pattern)]] = []
    media_headers: dict[HeaderName, Annotated[SecretStr, AfterValidator(_validate_header_value)]] = {}
    max_video_mb: int = Field(2048, gt=0, le=16384)
    media_timeout_s: PositiveFloat = 30

    category_map: dict[str, str] | Path = {}
    tag_map: dict[str, str] | Path = {}

    @property
    def is_partitioned(self) -> bool:
        """Whether `path` or `query` is a template."""
        return bool(_TEMPLATE_EXPRESSION.search(str(self.query or self.path)))

    @property
    def has_dedicated_dag(self) -> bool:
        """Whether the source has its own DAG, so that its outages and slow downloads do not delay other sources."""
        is_remote = bool(self.query or self.feed_url or self.media_hosts or isinstance(self.path, str))
        return is_remote or bool(self.schedule) or self.is_partitioned

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        if self.query and self.path:
            raise ValueError("set either a path or a query, not both")
        if self.feed_url and (self.query or self.path):
            raise ValueError("`feed_url` cannot be set with a `path` or a `query`")
        if self.feed_url and not re.match(r"https?://[^/?#]", self.feed_url.get_secret_value()):
            raise ValueError("`feed_url` must be an http or https URL")
        if self.query and self.encoding:
            raise ValueError("`encoding` is for files, so it cannot be set with a `query`")
        if not self.query and (self.database or self.incremental):
            raise ValueError("`database` and `incremental` need a `query`")
        if self.incremental and self.is_partitioned:
            raise ValueError("`incremental` cannot be set with a template, which already selects the rows by time")
        if "partition" in self.model_fields_set and not self.is_partitioned:
            raise ValueError("`partition` needs a template, such as {{ ds }}, in `path` or `query`")
        if isinstance(self.path, str) and re.match(r"https?:|\w+://[^/]*@", self.path):
            raise ValueError("`path` must be a directory or a bucket URL, and its credentials go in `storage_options`")
        return self


class LanguageModelSettings(BaseModel):
    """The `[language_model]` table: the OpenAI-compatible endpoint that `generate-labels` calls, and its budget."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    base_url: Annotated[str, AfterValidator(_validate_base_url)]
    model: str = Field(min_length=1)
    api_key: Annotated[SecretStr, AfterValidator(_validate_api_key)] | None = None
    daily_requests: int = Field(500, ge=0)
    scheduled_tasks: list[LabelTask] = []
    sources: list[str] | None = None
    """The sources whose items may be sent. None allows all items."""
    instructions: dict[LabelTask, str] = {}
    entity_types: list[Annotated[str, Field(min_length=1)]] = []
    max_characters: PositiveInt = 2000
    parameters: dict[str, JsonValue] = {"temperature": 0}
    concurrency: int = Field(4, ge=1, le=64)
    timeout_s: PositiveFloat = 60


_CONNECTION_TARGET_PATTERN = r"^(store_url|redis_url|s3|language_model\.api_key|sources\.\w+\.database)$"


TaskKind = Literal["text", "video", "gpu", "other"]


class AirflowSettings(BaseModel):
    """The `[airflow]` table: the DAG ids, task options and connections in an existing Airflow deployment."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    dag_prefix: str = Field("understanding", pattern=r"^[\w.-]+$")
    queues: dict[TaskKind, str] = {}
    pools: dict[TaskKind, str] = {}
    executor_config: dict[TaskKind, dict[str, JsonValue]] = {}
    task_timeout_hours: PositiveFloat = 12
    connections: dict[Annotated[str, Field(pattern=_CONNECTION_TARGET_PATTERN)], str] = {}
    tasks_per_machine: PositiveInt | None = None
    online_worker: bool = True
    watcher: Literal["triggerer", "sensor"] = "triggerer"

    def get_dag_id(self, name: str) -> str:
        """Return the id of the DAG `name`, with `dag_prefix`."""
        return f"{self.dag_prefix}_{name}"


Permission = Literal["read", "submit", "correct", "delete", "promote"]


class Settings(BaseSettings):
    """All settings of one workspace. docs/settings.md describes each key."""

    model_config = SettingsConfigDict(env_prefix="UNDERSTANDING_", env_nested_delimiter="__", extra="forbid")

    TABLE_FILE_KEYS: ClassVar = (
        "taxonomy",
        "vocabulary",
        "entity_lexicon",
        "quality_words",
        "held_out_categories",
        "category_map",
        "tag_map",
    )
    """The top-level and per-source keys whose value is the path of a table file."""

    home: Path
    store_url: SecretStr | None = None
    storage_url: str | None = None
    media_url: str | None = None
    public_media_url: str | None = Field(None, pattern="^https?://")
    redis_url: SecretStr | None = None
    redis_prefix: str = Field("understanding", pattern=r"^[\w:.{}-]+$")
    redis_neighbours: int = Field(20, ge=0, le=200)
    media_roots: list[Path] = []
    sources: dict[Annotated[str, AfterValidator(validate_source_name)], SourceSettings] = {}
    timezone: ZoneInfo = ZoneInfo("UTC")
    publish_columns: list[str] = []
    grace_days: float = Field(30, ge=0)

    taxonomy: Path | None = None
    vocabulary: Path | None = None
    closed_tags: bool = False
    entity_lexicon: Path | None = None
    quality_words: Path | None = None
    embedding_encoder: str = SHARED_ENCODER
    speech_model: str = ""
    speech_scope: Literal["without_text", "all", "none"] | None = None
    title_model: str = ""
    ocr_weights: str = ""
    ocr_recognisers: list[str] = []
    face_weights: str = ""
    key_frame_encoder: str = ""
    fonts: list[Path] = []
    max_tags: PositiveInt = 10
    max_covers: PositiveInt = 3

    well_exposed: PositiveInt = 200
    liked_rating: float = 4
    window_days: PositiveInt = 7
    history_days: PositiveInt = 90
    event_retention_days: PositiveInt | None = None
    probe_model: str = "deepfm"
    ranking_model: str = "uscp"
    behaviour_spaces: list[Literal["text", "picture", "video"]] = ["text", "picture", "video"]
    retrain_hours: float = Field(24, ge=0)
    promote_trained: bool = True
    action_weights: dict[Action, float] = {"click": 1, "like": 2, "share": 4, "comment": 3, "follow": 4, "favorite": 3}
    moderation: ModerationRules = {}
    timeliness: TimelinessSettings = Field(default_factory=TimelinessSettings)
    default_region: str | None = None
    scene_targets: dict[str, Measure] = {}
    pools: dict[str, PoolSettings] = {}
    rules: list[RuleSettings] = []
    probe_share: Fraction = 0.02
    probe_half_life_hours: PositiveFloat = 24
    probe_timeout_hours: float = Field(24, gt=0, allow_inf_nan=False)
    experiment: ExperimentSettings | None = None

    topic_sizes: list[Annotated[int, Field(ge=2, le=100_000)]] = [10, 50, 200]
    recent_topics: int = Field(30, ge=2, le=100_000)
    recent_hours: float = Field(48, gt=0)
    hot_hours: float = Field(6, gt=0)
    min_confidence: float = Field(0.7, ge=0, le=1)
    single_valued_relations: list[str] = []
    links_model: Literal["transe", "graphsage", "complex"] = "transe"

    rights: dict[Permission, list[str]] = {}
    approve_retrained: bool = False
    held_out_categories: Path | None = None
    language_model: LanguageModelSettings | None = None

    schedule: str = "* * * * *"
    airflow: AirflowSettings = Field(default_factory=AirflowSettings)
    prune_schedule: str | None = None
    retraining_schedule: str = "43 */6 * * *"
    knowledge_schedule: str = "*/5 * * * *"
    behaviour_schedule: str = "17 * * * *"
    settle_s: float = Field(5, ge=0)
    shards: PositiveInt = 2
    max_backlog_hours: PositiveFloat | None = None
    task_budget_s: PositiveInt = 900

    def is_source_invalid(self, name: str | None) -> bool:
        """Return whether `load_partial_settings` left out the source `name`."""
        return False

    @property
    def is_partial(self) -> bool:
        """Whether invalid settings were left out, by `load_partial_settings`."""
        return False

    @property
    def external_urls(self) -> dict[str, str]:
        """The configured locations that another workspace could also name, by setting."""
        urls = {"storage_url": self.storage_url, "media_url": self.media_url}
        return {name: url.rstrip("/") for name, url in urls.items() if url}

    @property
    def media_location(self) -> str:
        """`media_url`, or else the `media` directory under `storage_url` or the workspace."""
        return self.media_url or f"{(self.storage_url or str(self.home)).rstrip('/')}/media"

    @property
    def private_video_location(self) -> str:
        """Where source videos are stored when `public_media_url` makes the media location public."""
        return f"{(self.storage_url or str(self.home)).rstrip('/')}/videos"

    @property
    def is_read_only(self) -> bool:
        """Whether `home` cannot be written to, and need not be, because `store_url` and `storage_url` are set."""
        return bool(self.store_url and self.storage_url) and self.home.exists() and not os.access(self.home, os.W_OK)

    @property
    def state_directory(self) -> Path:
        """Where this machine keeps models, indexes and derived files: `home`, or a cache if that is read-only."""
        if not self.is_read_only:
            return self.home
        from content_models.runtime.machine import get_cache_directory  # Its package imports NumPy.

        return get_cache_directory() / "workspaces" / hashlib.sha256(str(self.storage_url).encode()).hexdigest()[:16]

    @property
    def inbox(self) -> Path:
        """The watched directory for feed files."""
        return self.home / "inbox"

    @property
    def event_inbox(self) -> Path:
        """The watched directory for event files."""
        return self.home / "events"

    @property
    def graph_inbox(self) -> Path:
        """The watched directory for triple files."""
        return self.home / "graph"

    def get_source_settings(self, name: str | None) -> SourceSettings:
        """Return the settings of the source `name`, or the defaults if it is not configured."""
        return self.sources.get(name or "") or SourceSettings()

    @model_validator(mode="after")
    def _validate_pool_targets(self) -> Self:
        for name in self.pools:
            self.get_pool_target(name)
        return self

    def get_pool_target(self, name: str) -> Measure:
        """Return the measure that the pool `name` ranks by."""
        pool = self.pools[name]
        if target := pool.rank_by or self.scene_targets.get(pool.scene or ""):
            return target
        raise ValueError(f"pools.{name} needs `rank_by`, or a `scene` that has a target in `scene_targets`")

    @model_validator(mode="after")
    def _resolve_paths(self) -> Self:
        """Resolve relative paths against `home`, so that they mean the same in a shell and in an Airflow task."""
        self.media_roots = [self.home / root.expanduser() for root in self.media_roots]
        for section in (self, *self.sources.values()):
            for key in (*self.TABLE_FILE_KEYS, "path"):
                if isinstance(path := getattr(section, key, None), Path):
                    setattr(section, key, self.home / path.expanduser())
        if self.storage_url and "://" not in self.storage_url:
            self.storage_url = str(self.home / Path(self.storage_url).expanduser())
        if self.closed_tags and not self.vocabulary:
            raise ValueError("closed_tags needs a vocabulary")
        self.fonts = [self.home / font.expanduser() for font in self.fonts]
        model_keys = ("embedding_encoder", "key_frame_encoder", "speech_model", "title_model")
        for key in (*model_keys, "ocr_weights", "face_weights"):
            setattr(self, key, self._resolve_model_name(getattr(self, key)))
        self.ocr_recognisers = [self._resolve_model_name(name) for name in self.ocr_recognisers]
        return self

    def _resolve_model_name(self, name: str) -> str:
        """Return the absolute path if `name` is a local directory. Otherwise it names a pretrained model."""
        model_directory = self.home / Path(name).expanduser()
        return str(model_directory) if name and model_directory.is_dir() else name

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Return the sources by descending priority: the `home` argument, the environment, then settings.toml."""

        def get_home_setting() -> dict[str, Any]:
            return {"home": init_settings()["home"]}

        return get_home_setting, env_settings, init_settings  # type: ignore[return-value]


_SECTION_MODELS: dict[str, type[BaseModel]] = {
    "sources": SourceSettings,
    "moderation": ModerationRuleSettings,
    "timeliness": TimelinessSettings,
    "pools": PoolSettings,
    "rules": RuleSettings,
    "experiment": ExperimentSettings,
    "airflow": AirflowSettings,
    "language_model": LanguageModelSettings,
}


_OTHER_VARIABLE_KEYS = ("airflow_database", "cache", "device", "python", "s3")
"""These `UNDERSTANDING_*` variables are read outside the settings."""
_VARIABLE_NAME = re.compile(r"UNDERSTANDING_(.*?)(?:__|$)", re.IGNORECASE)
# Kubernetes sets such variables for each service, which may be named understanding or understanding-redis.
_KUBERNETES_VARIABLE_NAME = re.compile(r"_SERVICE_(HOST|PORT)|_PORT(_\d+_\w+)?$")


def resolve_home(home: Path | str | None) -> Path:
    """Return the absolute workspace path: `home`, or else UNDERSTANDING_HOME, or else `~/understanding`."""
    return Path(home or os.environ.get("UNDERSTANDING_HOME") or "~/understanding").expanduser().absolute()


def find_similar_key(name: str) -> str | None:
    """Return the setting or variable, without its prefix, that `name` is or is probably a misspelling of."""
    known_keys = [*Settings.model_fields, *_OTHER_VARIABLE_KEYS]
    return next(iter(get_close_matches(name.lower(), known_keys, n=1, cutoff=0.8)), None)


def get_variable_keys() -> dict[str, str]:
    """Return the top-level key of each `UNDERSTANDING_*` variable, by the variable's name."""
    matches = (_VARIABLE_NAME.match(name) for name in os.environ if not _KUBERNETES_VARIABLE_NAME.search(name))
    return {match.string: match[1].lower() for match in matches if match}


def _validate_variable_names() -> None:
    """Refuse a variable whose name is nearly that of a setting. Any other unknown one may be the user's own."""
    for name, key in get_variable_keys().items():
        if key in Settings.model_fields or key in _OTHER_VARIABLE_KEYS:
            continue
        if similar_key := find_similar_key(key):
            raise InvalidSettingsError(
                f"The variable {name} is not a setting; did you mean UNDERSTANDING_{similar_key.upper()}?"
            )
        _warn_of_unknown_variable(name)


@cache
def _warn_of_unknown_variable(name: str) -> None:
    logging.getLogger(__name__).warning("The variable %s is not a setting, and is ignored", name)


def load_settings(home: Path | str | None = None) -> Settings:
    """Read the settings of the workspace at `home`. Raise InvalidSettingsError for the first invalid one."""
    home = resolve_home(home)
    settings_path = home / "settings.toml"
    origin = f"in {settings_path} or the environment"
    _validate_variable_names()
    try:
        values = tomllib.loads(settings_path.read_text(encoding="utf-8-sig")) if settings_path.exists() else {}
        return Settings(**{**values, "home": home})
    except ValidationError as error:
        raise InvalidSettingsError(_describe_validation_error(error, origin)) from None
    except (ValueError, UserError) as error:
        raise InvalidSettingsError(f"Cannot read the settings ({origin}): {error}") from None


def _describe_validation_error(error: ValidationError, origin: str) -> str:
    """Return a message that names the first invalid key, and lists the valid keys if that key is unknown."""
    details = error.errors()[0]
    key_path = [str(key) for key in details["loc"]]
    subject = f"Setting {'.'.join(key_path)}" if key_path else "Setting"
    message = f"{subject} ({origin}): {details['msg'].removeprefix('Value error, ')}"
    if details["type"] == "extra_forbidden":
        message += f"; the settings are {', '.join(_get_section_model(key_path[:-1]).model_fields)}"
    return message


def _get_section_model(table_path: list[str]) -> type[BaseModel]:
    match table_path:
        case ["experiment", _]:
            return ArmSettings
        case ["experiment", _, "rules", _]:
            return RuleSettings
        case [section, *_]:
            return _SECTION_MODELS.get(section, Settings)
    return Settings
