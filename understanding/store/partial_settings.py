"""The valid part of invalid settings, for takedowns, which an unrelated error must not block."""

import re
import tomllib
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError
from pydantic_settings import EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from understanding.errors import UserError
from understanding.settings import Settings, find_similar_key, get_variable_keys, load_settings, resolve_home

_SOURCE_HEADER = re.compile(r"""^\s*\[sources\.["']?([^]."']+)""", re.MULTILINE)


class _PartialSettings(Settings):
    """Settings that are read from their arguments alone."""

    model_config = SettingsConfigDict(defer_build=True)

    _declared_sources: set[str] = PrivateAttr(default_factory=set)

    @property
    def is_partial(self) -> bool:
        return True

    def is_source_invalid(self, name: str | None) -> bool:
        return name in self._declared_sources and name not in self.sources

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:
        return (sources["init_settings"],)


def _parse_leniently(text: str) -> dict[str, Any]:
    """Parse TOML. After a syntax error, return the top-level settings that are on one valid line each."""
    with suppress(ValueError):
        return tomllib.loads(text)
    values: dict[str, Any] = {}
    for line in takewhile(lambda line: not line.lstrip().startswith("["), text.splitlines()):
        with suppress(ValueError):
            values |= tomllib.loads(line)
    return values


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = base | overrides
    for key in base.keys() & overrides.keys():
        if isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = _merge_tables(base[key], overrides[key])
    return merged


def _get_error_location(error: ValidationError | UserError) -> list[str]:
    if isinstance(error, UserError):
        return ["sources"]  # only the validator of a source's name raises it
    return list(map(str, error.errors()[0]["loc"])) or ["closed_tags"]  # the one check that has no location


def load_partial_settings(home: Path | str | None = None) -> Settings:
    """Return the settings without the invalid ones. An invalid `store_url` is still an error.

    A source with an invalid setting is left out whole, since its rows could be misread.
    """
    home = resolve_home(home)
    settings_path = home / "settings.toml"
    text = settings_path.read_text(encoding="utf-8-sig", errors="replace") if settings_path.exists() else ""
    values = _parse_leniently(text)
    with suppress(ValueError):
        values = _merge_tables(values, EnvSettingsSource(Settings)())
    values["home"] = home
    keys = {*values, *get_variable_keys().values()}
    if "store_url" not in values and any(find_similar_key(key) == "store_url" for key in keys):
        return load_settings(home)  # raises, since the takedown would go to the wrong store
    declared_sources = set(_SOURCE_HEADER.findall(text))
    if isinstance(values.get("sources"), dict):
        declared_sources.update(values["sources"])
    while True:
        try:
            settings = _PartialSettings(**values)
        except (ValidationError, UserError) as error:
            key, *nested_keys = _get_error_location(error)
            table = values
            if key == "sources" and nested_keys:
                table = values["sources"]
                key = nested_keys[0]
            if key not in table or key == "store_url":
                return load_settings(home)  # raises the error, with its usual message
            del table[key]
        else:
            settings._declared_sources = declared_sources
            return settings
