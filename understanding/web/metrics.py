"""The Prometheus endpoint, and the middleware that times each request."""

import time

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.metrics_core import Metric
from starlette.types import ASGIApp, Receive, Scope, Send

from understanding.services.monitoring import collect_store_metrics
from understanding.web.app_state import AppState, AppStateParameter
from understanding.web.drift import collect_drift_metrics, load_drift_report
from understanding.web.permissions import require_permission

router = APIRouter(prefix="/api")

_REQUEST_DURATION = Histogram(
    "understanding_request_duration_seconds",
    "The time that this process took to answer a request.",
    ["method", "route"],
    registry=None,
)


class RequestTimingMiddleware:
    """Records each request's duration under its route's template, so that ids do not become labels."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.monotonic()
        try:
            await self._app(scope, receive, send)
        finally:
            route = scope.get("route")
            if scope["type"] == "http" and scope["method"] in getattr(route, "methods", ()):
                _REQUEST_DURATION.labels(scope["method"], scope["route"].path).observe(time.monotonic() - start_time)


class _WorkspaceCollector:
    def __init__(self, app_state: AppState) -> None:
        self._app_state = app_state

    def collect(self) -> list[Metric]:
        drift_report = load_drift_report(self._app_state)
        return [
            *collect_store_metrics(self._app_state.workspace),
            *(collect_drift_metrics(drift_report) if drift_report else ()),
            *_REQUEST_DURATION.collect(),
        ]


@router.get("/metrics", response_class=Response, **require_permission("read"))
def get_metrics(app_state: AppStateParameter) -> Response:
    """Return the backlog, throughput, failures, drift and request durations, in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_WorkspaceCollector(app_state))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
