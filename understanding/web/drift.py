"""Caches the drift report for Health and the metrics, and converts it to Prometheus gauges."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from understanding.errors import Outage, UserError
from understanding.services.drift import CORRECTED_FIELDS, DriftAlert, DriftReport, compute_drift
from understanding.store import models
from understanding.web.app_state import AppState

log = logging.getLogger(__name__)

DRIFT_CACHE_TTL_S = 300
"""The report scans the index entries of three weeks' items."""


def load_drift_report(app_state: AppState) -> DriftReport | None:
    """Return the report for the active category model, which is at most `DRIFT_CACHE_TTL_S` old.

    Return None if the taxonomy or the model cannot be read. Processing then stops, so the backlog must stay visible.
    """
    workspace = app_state.workspace
    with workspace.begin_read() as db:
        version = models.get_active_version(db, workspace.settings, "category").version
    try:
        return app_state.get_cached(("drift", version), DRIFT_CACHE_TTL_S, partial(compute_drift, workspace))
    except (UserError, Outage) as error:
        log.warning("Drift is not reported: %s", error)
        return None


def collect_drift_metrics(report: DriftReport) -> Iterator[GaugeMetricFamily]:
    """Yield the gauges of `report`. The label `period` is `recent` or `training`."""

    def create_gauge(name: str, description: str, *label_names: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"understanding_{name}", description, labels=["source", *label_names])

    distances = create_gauge("class_drift", "The total variation distance of the class shares from training.")
    alerts = create_gauge("drift_alert", "1 if the measure has changed by more than its threshold.", "measure")
    class_shares = create_gauge("class_share", "The share of items in a first-level class.", "period", "class")
    confidences = create_gauge("category_confidence", "The mean probability of the predicted classes.", "period")
    corrected_shares = create_gauge("corrected_share", "The share of items that editors corrected.", "period", "field")
    for drift in report.sources:
        distances.add_metric([drift.source], drift.class_distance)
        source_alerts = drift.list_alerts()
        for measure in get_args(DriftAlert.__value__):
            alerts.add_metric([drift.source, measure], int(measure in source_alerts))
        class_names = drift.list_shifted_classes()
        for period, sample in (("recent", drift.recent), ("training", drift.reference)):
            for name in class_names:
                class_shares.add_metric([drift.source, period, name], sample.get_class_share(name))
            if sample.confidence is not None:
                confidences.add_metric([drift.source, period], sample.confidence)
            for field_name in CORRECTED_FIELDS:
                if (share := sample.get_corrected_share(field_name)) is not None:
                    corrected_shares.add_metric([drift.source, period, field_name], share)
    yield from (distances, alerts, class_shares, confidences, corrected_shares)
