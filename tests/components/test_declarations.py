"""Holds the components' declarations to `Profile`, to `FilterArguments`, and to the interfaces."""

import inspect
import pkgutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from typing import Unpack, get_args, get_origin, get_type_hints

import pytest
from pydantic import BaseModel
from typer.main import get_command

from understanding import Profile, Store
from understanding.cli.filters import FilterCommand
from understanding.cli.main import app
from understanding.errors import UserError
from understanding.pipeline import registry
from understanding.pipeline.component import Component, TextFilter
from understanding.pipeline.filters import (
    ITEM_FILTERS,
    RESERVED_NAMES,
    FilterArguments,
    get_filter_fields,
    validate_filter_field,
)
from understanding.pipeline.stage import Stage
from understanding.profile import CorrectedField
from understanding.store.filter_fields import Range

COMPONENTS = registry.load_built_in_components()
FILTER_FIELDS = [*ITEM_FILTERS, *(field for component in COMPONENTS for field in component.filters)]
FILTERED_METHODS = {
    name: inspect.signature(method)
    for name, method in inspect.getmembers(Store, inspect.isfunction)
    if "filters" in inspect.signature(method).parameters
}
FILTERED_COMMANDS = {
    name: command for name, command in get_command(app).commands.items() if isinstance(command, FilterCommand)
}


def list_nested_types(annotation):
    """Return `annotation` and its type arguments, recursively."""
    return [annotation, *(nested for argument in get_args(annotation) for nested in list_nested_types(argument))]


def is_profile_path(path):
    """Return whether the dotted `path` names a field of `Profile`, or of a model in it."""
    annotation = Profile
    for name in path.split("."):
        [model] = [nested for nested in list_nested_types(annotation) if hasattr(nested, "model_fields")]
        if name not in model.model_fields:
            return False
        annotation = model.model_fields[name].annotation
    return True


def test_every_declared_path_is_in_profile():
    paths = [component.field for component in COMPONENTS] + [field.path for field in FILTER_FIELDS]
    assert [path for path in paths if path and not is_profile_path(path)] == []


def test_every_published_stage_declares_its_field():
    components_with_stage = [component for component in COMPONENTS if component.stage]
    published_stages = {component.stage for component in components_with_stage if component.load_stage_type().published}
    assert {component.stage for component in components_with_stage if component.field} >= published_stages


def test_declared_filters_are_those_of_the_filter_class():
    assert sorted(field.name for field in FILTER_FIELDS) == sorted(FilterArguments.__annotations__)


@pytest.mark.parametrize("field", FILTER_FIELDS, ids=lambda field: field.name)
def test_filter_class_allows_a_range_where_the_declaration_takes_one(field):
    annotation = get_type_hints(FilterArguments)[field.name]
    assert (Range in map(get_origin, list_nested_types(annotation))) == field.takes_range


def test_every_corrected_field_has_one_parser():
    correctable_components = [component for component in COMPONENTS if component.correction]
    corrected_fields = [component.load_stage_type().corrects for component in correctable_components]
    assert sorted(corrected_fields) == sorted(get_args(CorrectedField))
    assert all(callable(pkgutil.resolve_name(component.correction)) for component in correctable_components)


def test_loading_the_declarations_imports_no_stage_and_no_array_library():
    script = (
        "import sys; from understanding.pipeline import filters, task_registry; "
        "filters.get_filter_fields(); task_registry.list_task_names(); print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in module_names if name == "numpy" or name.endswith(".stage")] == []


def test_store_methods_take_the_filter_class():
    expected_names = """
        changes embeddings export generate_labels probe_queue query read_table recommend reprocess review_queue scan
        scan_tables search similar
    """
    assert sorted(FILTERED_METHODS) == expected_names.split()
    annotations = {signature.parameters["filters"].annotation for signature in FILTERED_METHODS.values()}
    assert annotations == {f"{Unpack.__name__}[{FilterArguments.__name__}]"}


@pytest.mark.parametrize("name", ["query", "search", "similar", "export", "recommend", "probe-queue", "review"])
def test_command_has_an_option_for_every_filter(name):
    command = FILTERED_COMMANDS[name]
    flags = {flag for parameter in command.get_params(command.context_class(command)) for flag in parameter.opts}
    assert flags >= {"--" + filter_name.replace("_", "-") for filter_name in FilterArguments.__annotations__}


def test_parameters_beside_the_filters_have_reserved_names():
    method_parameters = {name for signature in FILTERED_METHODS.values() for name in signature.parameters}
    command_parameters = {parameter.name for command in FILTERED_COMMANDS.values() for parameter in command.params}
    assert (method_parameters | command_parameters) - RESERVED_NAMES == {"filters"}


class Label(BaseModel):
    label: str


class Tone(Stage[Label]):
    name = "tone"
    output = Label


class ToneComponent(Component):
    stage = Tone


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("tag", "extensions.tone.label", "has the name of another filter or parameter"),
        ("limit", "extensions.tone.label", "has the name of another filter or parameter"),
        ("my-tone", "extensions.tone.label", "needs a name of lowercase letters"),
        ("tone", "extensions.tone.labels", "it must start with one of extensions.tone.label"),
        ("tone", None, "it must start with one of extensions.tone.label"),
    ],
)
def test_invalid_filter_declaration_is_rejected(name, path, message):
    with pytest.raises(UserError, match=message):
        validate_filter_field(ToneComponent(), TextFilter(name, "", path=path), get_filter_fields())


@pytest.mark.parametrize(
    ("reference", "message"),
    [("no_such_module:Tone", "cannot be imported"), ("pathlib:Path", "must name a subclass of Component or Stage")],
)
def test_invalid_entry_point_is_rejected(reference, message):
    with pytest.raises(UserError, match=message):
        registry.load_entry_point(EntryPoint("tone", reference, registry.ENTRY_POINT_GROUP))
