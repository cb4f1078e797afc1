"""Translates the pages into the language of the current request. The source strings are English.

The catalogues in `locales/` are compiled in memory on first use, so there is no build step.
"""

import io
import re
from contextvars import ContextVar
from functools import cache
from gettext import GNUTranslations, NullTranslations
from pathlib import Path

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from understanding.errors import Message

SOURCE_LANGUAGE = "en"
LANGUAGE_NAMES = {"zh": "中文", SOURCE_LANGUAGE: "English"}
LANGUAGE_COOKIE = "understanding_language"
CATALOG_DIRECTORY = Path(__file__).parent / "locales"
TERM_CONTEXT = "term"
"""The `msgctxt` of the values that are looked up at run time, such as states, entity types and filter names."""

_current_language = ContextVar("language", default=SOURCE_LANGUAGE)


class LanguageMiddleware:
    """Sets the language for the duration of each request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with _current_language.set(choose_language(Request(scope))):
            await self._app(scope, receive, send)


def choose_language(request: Request) -> str:
    """Return the language that the user switched to, or else the browser's first one that has a translation."""
    browser_languages = re.findall(r"(?:^|,)\s*([a-z]+)", request.headers.get("accept-language", "").lower())
    candidates = [request.cookies.get(LANGUAGE_COOKIE, ""), *browser_languages]
    return next((language for language in candidates if language in LANGUAGE_NAMES), SOURCE_LANGUAGE)


def get_language() -> str:
    """Return the language of the current request."""
    return _current_language.get()


@cache
def _load_translations(language: str) -> NullTranslations:
    if language == SOURCE_LANGUAGE:
        return NullTranslations()
    compiled_catalog = io.BytesIO()
    with (CATALOG_DIRECTORY / f"{language}.po").open("rb") as catalog_file:
        write_mo(compiled_catalog, read_po(catalog_file))
    compiled_catalog.seek(0)
    return GNUTranslations(compiled_catalog)


def gettext(message: str) -> str:
    """Return the translation of `message`."""
    return _load_translations(get_language()).gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    """Return the translation of the form that fits `count`."""
    return _load_translations(get_language()).ngettext(singular, plural, count)


def pgettext(context: str, message: str) -> str:
    """Return the translation of `message` in the sense `context`."""
    return _load_translations(get_language()).pgettext(context, message)


def translate_term(term: str) -> str:
    """Return the translation of a run-time value. If it has none, an identifier gets spaces for its underscores."""
    translation = pgettext(TERM_CONTEXT, term)
    return translation.replace("_", " ") if translation.isidentifier() else translation


def translate_error(error: Exception) -> str:
    """Return the text of `error`, translated if it was raised with a `Message`."""
    match error.args:
        case [Message() as message]:
            return _translate_message(message)
    return str(error)


def _translate_message(message: Message) -> str:
    values = {
        name: _translate_message(value) if isinstance(value, Message) else value
        for name, value in message.values.items()
    }
    return gettext(message.template) % values
