"""The stage contract: one typed step over a batch of items, which declares all of its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel
from sqlalchemy import Connection

from content_models.text.encoder.config import EncoderConfig
from understanding.item import Item
from understanding.profile import CorrectedField, Kind, Profile
from understanding.settings import Settings
from understanding.store.media import MediaStore
from understanding.store.models import UNTRAINED_METHOD, ModelVersion
from understanding.store.vectors import Vector

_LABEL_DIGEST_LENGTH = 8


@dataclass(frozen=True)
class Setup:
    """A snapshot of the parts of the workspace that stages may read."""

    settings: Settings
    media: MediaStore
    models: Mapping[str, ModelVersion]
    """The active version of each task."""
    serving: Mapping[str, str]
    """The version that answers queries in each vector space."""
    class_ids: Mapping[str, str] = field(default_factory=dict)
    """The class id that each label of a model had at its promotion, so that a class can be renamed."""
    decided_names: Mapping[str, str] = field(default_factory=dict)
    """The entity type that editors gave each folded name."""
    stage_states: Mapping[str, Any] = field(default_factory=dict)
    """The last stored result of each stage's `build_state`, by stage name."""
    retained: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The earlier versions of each vector space that trained models still read."""

    @property
    def stored_selections(self) -> object:
        """The choices that the store holds and the settings do not: active model versions and name decisions."""
        return [model_version.version for model_version in self.models.values()], self.decided_names

    def get_model_label(self, task: str) -> str:
        """Return the version and digest of the active model of `task`, for `Stage.model`.

        The digest is needed because a starter's weights change between releases while its version stays 1. The label
        also has the fingerprint of the model's text encoder.
        """
        model_version = self.models[task]
        label = f"{model_version}-{model_version.directory.digest[:_LABEL_DIGEST_LENGTH]}"
        encoder_name = model_version.directory.config.get("encoder")
        return f"{label} {EncoderConfig(encoder_name).fingerprint}".strip() if encoder_name else label

    def list_older_versions(self, space: str, latest_version: str) -> list[str]:
        """Return the versions of `space`, other than `latest_version`, that queries or trained models still read."""
        versions = {self.serving.get(space, latest_version), *self.retained.get(space, ())}
        return sorted(versions - {latest_version})

    def describe_missing_model(self, task: str) -> str:
        """Return the reason for `Stage.off` if `task` has no trained model, and otherwise an empty string."""
        if self.models[task].directory.config["method"] == UNTRAINED_METHOD:
            return f"no model is active; see `understanding train {task}`"
        return ""


@dataclass
class Job:
    """One item, and the outputs that the stages have produced for it, during one pass."""

    item: Item
    stages: Sequence[Stage]
    """The stages that are queued for the item in this pass."""
    outputs: dict[str, BaseModel] = field(default_factory=dict)
    shared: dict[Any, Any] = field(default_factory=dict)
    """Caches intermediate results that several stages need, such as the encoder's output or the video scan."""
    is_backfill: bool = False
    """Whether the item is queued with unchanged content, in which case it keeps its vectors of older versions."""

    def get[Output: BaseModel](self, stage: type[Stage[Output]]) -> Output | None:
        """Return the output of a stage in `uses`, or None if it has none."""
        return self.outputs.get(stage.name)  # type: ignore[return-value]

    def __getitem__[Output: BaseModel](self, stage: type[Stage[Output]]) -> Output:
        """Return the output of a stage in `needs`."""
        return self.outputs[stage.name]  # type: ignore[return-value]


class Stage[Output: BaseModel](ABC):
    """Computes one `output` for each item of a batch.

    A stage runs again on an item only if a declared input has changed: `version`, `model()`, `fields`, `settings`,
    `reads(item)`, or the output of a stage in `needs` or `uses`.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Increment it when the code's results change, so that every item is processed again."""
    pass_name: ClassVar[str] = "text"
    kinds: ClassVar[tuple[Kind, ...]] = ("article", "video")
    """The kinds of item that the default `applies_to` accepts."""
    fields: ClassVar[tuple[str, ...]] = ()
    """The fields of `Item` that the stage reads."""
    needs: ClassVar[tuple[type[Stage], ...]] = ()
    """Required upstream stages. An item for which one of them has no output is skipped."""
    uses: ClassVar[tuple[type[Stage], ...]] = ()
    """Optional upstream stages."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The names of the settings that the stage reads."""
    output: type[Output]
    published: ClassVar[bool] = True
    """Whether `publish` is called. If not, only other stages read the output."""
    concurrent: ClassVar[bool] = False
    """Whether `run` is thread-safe. If not, a lock serialises it. `load` always has that lock, and no other method."""
    space: ClassVar[str | None] = None
    """The vector space that the stage fills, with `model()` as the version."""
    corrects: ClassVar[CorrectedField | None] = None
    """The field whose corrections override the output, in the profile and for downstream stages."""

    def __init__(self, setup: Setup) -> None:
        """Store `setup`. This must be fast, because every command that queues work constructs every stage."""
        self.setup = setup

    def applies_to(self, item: Item) -> bool:
        """Return whether `item` needs the stage. If not, it is never queued for it. This must be fast."""
        return item.kind in self.kinds

    def off(self) -> str:
        """Return the reason why the stage is disabled, or an empty string if it is enabled."""
        return ""

    def model(self) -> str:
        """Return an identifier of the stage's weights and data files. A change processes every item again."""
        return ""

    def watches(self) -> str:
        """Return a token whose change rebuilds all profiles, and processes the items whose `reads` have changed."""
        return ""

    def reads(self, item: Item) -> object:
        """Return any other input that the output for `item` depends on, as a JSON-serialisable value."""
        return None

    def load(self) -> None:
        """Load the models, once, before the first batch. An exception here is an outage and fails no item."""

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Sequence[Output]:
        """Return one output for each of `jobs`. On an exception, the runner bisects the batch to find the bad item."""

    def apply_generated_label(self, output: Output, value: Mapping[str, Any]) -> Output | None:
        """Return a copy of `output` with a generated label for `corrects`, or None if that label no longer applies."""
        return None

    def corrected(self, output: Output | None, item: Item) -> Output | None:
        """Return a copy of `output` with the corrections of `item` applied. Called only if `item` has some."""
        return output

    def lost(self, item: Item) -> list[int]:
        """Return the ids of the corrections of `item` that can no longer be applied."""
        return []

    def publish(self, output: Output, profile: Profile) -> None:
        """Write `output` to `profile`, by default under `extensions`."""
        profile.extensions[self.name] = output.model_dump(mode="json")

    def complete_profiles(self, db: Connection, new_profiles: Sequence[Profile]) -> None:
        """Adjust the assembled `new_profiles` in place, while `db` still has the profiles that they will replace."""

    def vectors(self, output: Output) -> Sequence[Vector]:
        """Return the vectors of `output` to store in `space`."""
        return ()

    def build_state(self) -> object:
        """Return JSON to store with the recipes, for a stage whose `model` depends on an earlier configuration."""
        return None

    def relate(self, db: Connection, outputs: Mapping[str, Output | None]) -> None:
        """Update relations between items, in the transaction that has just stored `outputs`, which are by item id."""
