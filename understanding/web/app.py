"""Creates the web application: the pages, the API and the media behind one authentication middleware."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from understanding.web import admin_api, admin_pages, analysis_api, api, editing_api, files, metrics, pages, serving_api
from understanding.web.app_state import AppState
from understanding.web.auth import AuthMiddleware
from understanding.web.errors import add_error_handlers
from understanding.web.filters import add_filter_parameters
from understanding.web.i18n import LanguageMiddleware
from understanding.web.surrogates import SurrogateMiddleware

ROUTERS = (
    api.router,
    analysis_api.router,
    editing_api.router,
    serving_api.router,
    admin_api.router,
    metrics.router,
    pages.router,
    admin_pages.router,
    files.router,
)


def create_app() -> FastAPI:
    """Return the application that the Airflow plugin mounts."""
    app = FastAPI(
        title="Content understanding",
        version="1",
        description="Send an Airflow token, from `POST /auth/token`, as `Authorization: Bearer TOKEN`.",
        openapi_url="/api/openapi.json",
        docs_url=None,  # Swagger's page would load its scripts from another site.
        redoc_url=None,
    )

    @cache
    def build_openapi_schema() -> dict[str, Any]:
        schema = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
        for router in (api.router, editing_api.router, serving_api.router):
            add_filter_parameters(schema, router)
        return schema

    app.openapi = build_openapi_schema  # type: ignore[method-assign]
    add_error_handlers(app)
    app.state.app_state = AppState()
    for router in ROUTERS:
        app.include_router(router)
    app.add_middleware(metrics.RequestTimingMiddleware)
    app.add_middleware(SurrogateMiddleware)
    app.add_middleware(AuthMiddleware)
    app.add_middleware(LanguageMiddleware)
    return app
