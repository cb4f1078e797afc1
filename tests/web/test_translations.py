"""The Chinese catalogue, and the choice of a request's language."""

import pickle
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from understanding.errors import Message, UserError
from understanding.web.i18n import choose_language

recipe = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "recipes" / "translations.py"))


@pytest.fixture(scope="module")
def catalog():
    return recipe.build_catalog()


def test_every_string_has_a_translation(catalog):
    assert recipe.list_untranslated(catalog) == []


def test_catalog_is_as_the_recipe_writes_it(catalog):
    assert recipe.CATALOG_PATH.read_text("utf-8") == recipe.format_catalog(catalog), "Run recipes/translations.py"


def test_translations_keep_their_placeholders_and_markup(catalog):
    def find_markup(text):
        return set(re.findall(r"%\(\w+\)|</?\w+", text if isinstance(text, str) else text[-1]))

    mismatched_ids = [
        message.id for message in catalog if message.id and find_markup(message.id) != find_markup(message.string)
    ]
    assert mismatched_ids == []


@pytest.mark.parametrize(
    ("accept_language", "cookie", "expected_language"),
    [
        ("zh-CN,zh;q=0.9,en;q=0.8", "", "zh"),
        ("en-GB,en;q=0.9,zh;q=0.8", "", "en"),
        ("fr-FR, ZH-Hant;q=0.5", "", "zh"),
        ("", "", "en"),
        ("zh-CN", "understanding_language=en", "en"),
        ("zh-CN", "understanding_language=klingon", "zh"),
    ],
)
def test_language_is_the_switch_or_else_the_browsers(accept_language, cookie, expected_language):
    headers = [(b"accept-language", accept_language.encode()), (b"cookie", cookie.encode())]
    assert choose_language(Request({"type": "http", "headers": headers})) == expected_language


def test_message_is_english_text_that_survives_pickling():
    error = pickle.loads(pickle.dumps(UserError(Message("There is no item %(id)r", id="100%"))))
    assert str(error) == "There is no item '100%'"
    assert error.args[0].values == {"id": "100%"}
