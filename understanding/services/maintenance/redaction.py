"""Removes the passwords and keys from the copy of settings.toml that a backup holds."""

import re
from collections.abc import MutableMapping
from typing import Any

import tomlkit

PLACEHOLDER = "REDACTED"
# These also match in comments, which may hold an earlier password.
_URL_PASSWORD = re.compile(r"""(://[^\s:/"']*:)[^\s"]+(?=@)""")
_URL_SECRET_PARAMETER = re.compile(
    r"""([?&;](?:\w*password|pwd|\w*token|\w*secret|(?:api_?|access_?)?key|auth|sig|sign|signature)=)[^\s&;"']+""",
    re.IGNORECASE,
)
_COMMENTED_API_KEY = re.compile(r"""(#.*\bapi_key\s*=\s*["'])[^"'\n]+""")
_PUBLIC_HEADERS = ("referer", "user-agent")
_SECRET_OPTION_NAME = re.compile(r"key|secret|token|pass|credential|connection_string|authorization", re.IGNORECASE)


def redact_settings(settings_text: str) -> str:
    """Return `settings_text` with PLACEHOLDER for URL passwords, `api_key`, and secret options and headers."""
    document = tomlkit.parse(settings_text)
    for source in document.get("sources", {}).values():
        _redact_options(source.get("storage_options", {}), is_secret=False)
        headers = source.get("media_headers", {})
        headers.update({name: PLACEHOLDER for name in headers if name.lower() not in _PUBLIC_HEADERS})
    language_model = document.get("language_model", {})
    if "api_key" in language_model:
        language_model["api_key"] = PLACEHOLDER
    redacted_text = tomlkit.dumps(document)
    for pattern in (_URL_PASSWORD, _URL_SECRET_PARAMETER, _COMMENTED_API_KEY):
        redacted_text = pattern.sub(rf"\g<1>{PLACEHOLDER}", redacted_text)
    return redacted_text


def _redact_options(options: MutableMapping[str, Any], *, is_secret: bool) -> None:
    for name, value in list(options.items()):
        holds_secret = is_secret or bool(_SECRET_OPTION_NAME.search(name))
        if isinstance(value, MutableMapping):
            _redact_options(value, is_secret=holds_secret)
        elif holds_secret and isinstance(value, str):
            options[name] = PLACEHOLDER
