"""Renders the pages' templates. Jinja escapes every value."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote, urlencode
from zlib import crc32

from fastapi import Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, pass_context

from understanding.web import i18n
from understanding.web.app_state import get_app_state, get_media_path, get_root_path
from understanding.web.permissions import has_permission

_environment = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=["jinja2.ext.i18n"],
)
_environment.policies["ext.i18n.trimmed"] = True
_environment.install_gettext_callables(  # type: ignore[attr-defined]
    i18n.gettext, i18n.ngettext, newstyle=True, pgettext=i18n.pgettext
)
_environment.filters |= {
    "format_count": lambda value: f"{round(value):,}",
    "format_percent": lambda value: f"{value:.0%}",
    "format_duration": lambda seconds: f"{int(seconds) // 60}:{int(seconds) % 60:02}",
    "to_hue": lambda name: crc32(name.encode()) % 360,
    "quote_segment": partial(quote, safe=""),
    # Without the context, Jinja would translate a constant once, when it compiles the template.
    "translate_term": pass_context(lambda _, term: i18n.translate_term(term)),
}


@cache
def compile_fragment(template: Path | str) -> Template:
    """Compile a component's `template`, which is a file or Jinja source."""
    return _environment.from_string(template.read_text("utf-8") if isinstance(template, Path) else template)


def render_page(request: Request, page_name: str, context: Mapping[str, object], status_code: int = 200) -> Response:
    """Render the template `page_name` with `context`, and with the functions that every template may call."""
    html = _environment.get_template(f"{page_name}.html").render(
        context,
        page_name=page_name,
        language=i18n.get_language(),
        language_names=i18n.LANGUAGE_NAMES,
        root_path=get_root_path(request),
        build_url=partial(build_url, request),
        format_time=partial(_format_time, request),
        get_media_path=partial(get_media_path, request),
        has_permission=partial(has_permission, request),
    )
    return HTMLResponse(html, status_code)


def build_url(request: Request, path: str = "/", /, **parameters: object) -> str:
    """Return the URL of the page at `path`, with the `parameters` that have a value. A list repeats its parameter."""
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, doseq=True)
    url = get_root_path(request) + path
    return f"{url}?{query}" if query else url


def _format_time(request: Request, time_value: datetime | float) -> str:
    if not isinstance(time_value, datetime):
        time_value = datetime.fromtimestamp(time_value, UTC)
    return f"{time_value.astimezone(get_app_state(request).workspace.settings.timezone):%Y-%m-%d %H:%M}"
