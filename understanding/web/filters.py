"""Reads the filters from a request's query string, and describes them in the OpenAPI schema.

They are looked up at each request, so a package whose component cannot be imported does not disable the other routes.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.routing import APIRoute

from understanding.pipeline.filters import get_filter_fields, validate_filter_names
from understanding.store.filter_fields import ANY_VALUE, FilterField


def read_filter_arguments(request: Request) -> dict[str, Any]:
    """Return the values of each query parameter that the route does not declare, which must all be filters.

    Empty values are left out, because a form or a URL template sends one for each filter that is not filled in.
    """
    declared_names = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    arguments: dict[str, list[str]] = {}
    for name, value in request.query_params.multi_items():
        if name not in declared_names and value:
            arguments.setdefault(name, []).append(value)
    validate_filter_names(arguments)
    return arguments


FilterParameters = Annotated[dict[str, Any], Depends(read_filter_arguments)]


def add_filter_parameters(openapi_schema: dict[str, Any], router: APIRouter) -> None:
    """Add the filters to each operation in `openapi_schema` whose route in `router` takes `FilterParameters`."""
    parameters = [_describe_parameter(field) for field in get_filter_fields().values()]
    for route in router.routes:
        if isinstance(route, APIRoute) and _takes_filters(route):
            for method in route.methods or ():
                openapi_schema["paths"][route.path_format][method.lower()]["parameters"] += parameters


def list_choices(field: FilterField) -> list[str]:
    """Return the only arguments that `field` accepts, or an empty list if it accepts any."""
    if field.choices and field.default is not None:
        return [*field.choices, ANY_VALUE]
    return list(field.choices)


def _takes_filters(route: APIRoute) -> bool:
    return any(dependency.call is read_filter_arguments for dependency in route.dependant.dependencies)


def _describe_parameter(field: FilterField) -> dict[str, Any]:
    value_schema: dict[str, Any] = {"type": "string"}
    if field.choices:
        value_schema["enum"] = list_choices(field)
    if field.takes_range:
        value_schema["format"] = field.metavar
    return {
        "name": field.name,
        "in": "query",
        "required": False,
        "description": f"{field.help_text} Repeat it to match any of several values.",
        "schema": {"type": "array", "items": value_schema},
    }
