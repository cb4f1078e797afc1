"""Authenticates every request, whatever its path, because Airflow itself lets anyone reach a plugin's routes."""

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import bearer_scheme, get_user
from fastapi import Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from understanding.web.app_state import is_page_request

MAX_BODY_BYTES = 32 * 2**20
CSRF_HEADER = "x-understanding"
SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class AuthMiddleware:
    """Rejects unauthenticated, cross-site and oversized requests, and adds `SECURITY_HEADERS` to every response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "http":
            rejection = await _check_request(Request(scope))
            await (rejection or self._app)(scope, receive, send_with_headers)


async def _check_request(request: Request) -> Response | None:
    """Return the response that rejects `request`, or None. Store its user in `request.state.airflow_user`."""
    token = await bearer_scheme(request)
    try:
        request.state.airflow_user = await get_user(request, None, token)
    except HTTPException as error:
        if is_page_request(request) and not token:
            return RedirectResponse(get_auth_manager().get_url_login(next_url=str(request.url)), 303)
        message = f"{error.detail}. Log in, or send a token from `POST /auth/token` as `Authorization: Bearer TOKEN`"
        body = {"detail": message, "login_url": get_auth_manager().get_url_login()}
        return JSONResponse(body, 401, {"www-authenticate": "Bearer"})
    if request.method in ("GET", "HEAD"):
        return None
    # A form cannot add a header, and a browser reports the site that a script's request comes from.
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    is_page_script = CSRF_HEADER in request.headers and is_same_origin
    if not (token or is_page_script):
        return JSONResponse({"detail": "A write needs a bearer token, unless it comes from these pages"}, 403)
    if "transfer-encoding" in request.headers:
        return JSONResponse({"detail": "Send a Content-Length header, and no Transfer-Encoding"}, 411)
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return JSONResponse({"detail": f"The request body is larger than {MAX_BODY_BYTES // 2**20} MB"}, 413)
    return None
