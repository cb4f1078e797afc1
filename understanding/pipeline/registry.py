"""The installed components: the built-in ones, and those that packages offer through an entry point."""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from understanding.errors import UserError
from understanding.pipeline.component import Component
from understanding.profile import Profile

if TYPE_CHECKING:
    from understanding.pipeline.stage import Stage

ENTRY_POINT_GROUP = "understanding.stages"

# Independent stages run in this order, which is also the order of the keys in a stored profile's `provenance`.
BUILT_IN_COMPONENTS = (
    "understanding.components.shots:ShotsComponent",
    "understanding.components.ocr:OcrComponent",
    "understanding.components.screen_text:ScreenTextComponent",
    "understanding.components.frames:FramesComponent",
    "understanding.components.images:ImagesComponent",
    "understanding.components.picture_embedding:PictureEmbeddingComponent",
    "understanding.components.covers:CoversComponent",
    "understanding.components.duplicates:VideoSignatureComponent",
    "understanding.components.duplicates:PictureSignaturesComponent",
    "understanding.components.quality:VideoDefectsComponent",
    "understanding.components.faces:FacesComponent",
    "understanding.components.video_labels:VideoCategoryComponent",
    "understanding.components.video_labels:VideoTagsComponent",
    "understanding.components.sound:SoundComponent",
    "understanding.components.subtitles:SubtitlesComponent",
    "understanding.components.speech:SpeechComponent",
    "understanding.components.language:LanguageComponent",
    "understanding.components.entities:EntitiesComponent",
    "understanding.components.category:CategoryComponent",
    "understanding.components.tags:TagsComponent",
    "understanding.components.interest_tags:InterestTagsComponent",
    "understanding.components.mapped_tags:MappedTagsComponent",
    "understanding.components.ranked_tags:RankedTagsComponent",
    "understanding.components.sentiment:SentimentComponent",
    "understanding.components.quality:QualityComponent",
    "understanding.components.moderation:ModerationComponent",
    "understanding.components.timeliness:TimelinessComponent",
    "understanding.components.regions:RegionsComponent",
    "understanding.components.embedding:EmbeddingComponent",
    "understanding.components.title:TitleComponent",
    "understanding.components.video_embedding:VideoEmbeddingComponent",
    "understanding.components.duplicates:DuplicatesComponent",
    "understanding.components.topics:TopicsComponent",
    "understanding.components.knowledge_graph:KnowledgeGraphComponent",
    "understanding.components.engagement:EngagementComponent",
)


@cache
def load_built_in_components() -> tuple[Component, ...]:
    """Return the built-in declarations. This imports no stage and no task."""
    return tuple(pkgutil.resolve_name(reference)() for reference in BUILT_IN_COMPONENTS)


@cache
def load_extension_components() -> tuple[Component, ...]:
    """Import and return the declarations of other packages, once in a process."""
    return tuple(map(load_entry_point, entry_points(group=ENTRY_POINT_GROUP)))


def load_components() -> tuple[Component, ...]:
    """Return all declarations, the built-in ones first."""
    return load_built_in_components() + load_extension_components()


def load_stage_types() -> tuple[type[Stage], ...]:
    """Import and return the stage class of every component that has one."""
    return tuple(stage_type for component in load_components() if (stage_type := component.load_stage_type()))


def load_text_supplier_types() -> tuple[type[Stage], ...]:
    """Import and return the stage class of every built-in component that declares `supplies_text`."""
    suppliers = [component for component in load_built_in_components() if component.supplies_text]
    return tuple(stage_type for component in suppliers if (stage_type := component.load_stage_type()))


def sort_by_profile_field(components: Iterable[Component]) -> list[Component]:
    """Return those of `components` that have a field, in the order of the fields in `Profile`."""
    field_names = list(Profile.model_fields)
    paths_by_component = {component: path for component in components if (path := component.field_path)}
    return sorted(
        paths_by_component, key=lambda component: field_names.index(paths_by_component[component].split(".")[0])
    )


def load_entry_point(entry_point: EntryPoint) -> Component:
    """Return the declaration that `entry_point` names. A bare `Stage` is a component with only a stage."""
    from understanding.pipeline.stage import Stage

    description = f"The entry point {entry_point.name} = {entry_point.value!r} in {ENTRY_POINT_GROUP}"
    try:
        declared_type = entry_point.load()
    except Exception as error:
        raise UserError(f"{description} cannot be imported: {error!r}; fix or uninstall its package") from error
    if not isinstance(declared_type, type) or not issubclass(declared_type, Component | Stage):
        raise UserError(f"{description} must name a subclass of Component or Stage")
    if issubclass(declared_type, Stage):
        declared_type = type(declared_type.__name__, (Component,), {"stage": declared_type})
    component: Component = declared_type()
    if component.field and component.field.split(".")[0] not in Profile.model_fields:
        raise UserError(f"{description} has field = {component.field!r}, which is not a path in Profile")
    return component
