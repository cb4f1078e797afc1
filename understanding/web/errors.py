"""Turns exceptions into responses: a page for a browser, and `{"detail": …}` for the API."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from understanding.errors import Conflict, InvalidSettingsError, NotFound, Outage, OverloadError, UserError
from understanding.web.app_state import is_page_request
from understanding.web.i18n import translate_error
from understanding.web.rendering import render_page

STATUS_BY_ERROR_TYPE = {
    NotFound: 404,
    Conflict: 409,
    InvalidSettingsError: 503,
    UserError: 400,
    OverloadError: 429,
    Outage: 503,
}
"""Subclasses come before their base class, because the first match applies."""
RETRY_AFTER_S = 1


def add_error_handlers(app: FastAPI) -> None:
    """Register the handlers with `app`. Starlette raises an unexpected exception again, so that it is logged."""
    for error_type in (*STATUS_BY_ERROR_TYPE, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_type, _handle_error)


def _handle_error(request: Request, error: Exception) -> Response:
    status_code, message = _describe_error(error)
    if is_page_request(request):
        return render_page(request, "failure", {"status_code": status_code, "message": message}, status_code)
    if isinstance(error, RequestValidationError):
        # The input is left out: it may be megabytes long, or hold a value that JSON cannot express, such as NaN.
        problems = [{key: problem[key] for key in ("loc", "msg", "type")} for problem in error.errors()]
        return JSONResponse({"detail": problems}, status_code)
    headers = {"retry-after": str(RETRY_AFTER_S)} if isinstance(error, OverloadError) else None
    return JSONResponse({"detail": message}, status_code, headers)


def _describe_error(error: Exception) -> tuple[int, str]:
    """Return the status code and the message for `error`."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 422, "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    for error_type, status_code in STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status_code, translate_error(error)
    return 500, f"The server raised an unexpected {type(error).__name__}; the API server's log has the traceback"
