"""The Prometheus endpoint."""

from prometheus_client.parser import text_string_to_metric_families


def test_metrics_time_requests_by_route_and_describe_the_store(site):
    site.send_request("viewer", "GET", "/api/items/a01")
    response = site.send_request("viewer", "GET", "/api/metrics")
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    routes = {sample.labels["route"] for sample in samples if sample.name.endswith("_duration_seconds_count")}
    assert any(route.startswith("/api/items/{") for route in routes)
    assert not any("a01" in route for route in routes)
    assert "understanding_backlog_age_seconds" in {sample.name for sample in samples}
