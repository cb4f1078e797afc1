"""Links to runs in Airflow's UI."""

from urllib.parse import quote

_LOCAL_RUN_PREFIXES = ("cli__", "online__", "python__")


def get_run_path(dag_id: str, run_id: str) -> str:
    """Return the path of a run in Airflow's UI, or an empty string for a run outside Airflow."""
    return "" if run_id.startswith(_LOCAL_RUN_PREFIXES) else f"/dags/{dag_id}/runs/{quote(run_id, safe=':+')}"
