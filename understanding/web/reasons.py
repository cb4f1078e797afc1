"""Translates the reason of a recommendation, which the API gives as English text."""

import re

from understanding.errors import Message
from understanding.web.i18n import TERM_CONTEXT, gettext, pgettext

# The reasons that have a variable part. The others are terms of the catalogue.
_TEMPLATES = (
    Message("tagged %(tag)s, like %(count)s that you chose"),
    Message("you chose items about %(path)s"),
    Message("like “%(title)s”, which you chose"),
    Message("matches your interest in %(interest)s"),
)
_PATTERNS_BY_TEMPLATE = {
    template: re.compile(re.sub(r"%\((\w+)\)s", r"(?P<\1>.+)", template), re.DOTALL) for template in _TEMPLATES
}


def translate_reason(reason: str) -> str:
    """Return `reason` in the language of the current request."""
    for template, pattern in _PATTERNS_BY_TEMPLATE.items():
        if match := pattern.fullmatch(reason):
            return gettext(template) % match.groupdict()
    return pgettext(TERM_CONTEXT, reason)
