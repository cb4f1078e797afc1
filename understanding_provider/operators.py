"""The operators that ingest feeds and export profiles."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import BaseOperator, Context

from understanding_provider import DEFAULT_CONNECTION_ID
from understanding_provider.hooks import UnderstandingHook


class UnderstandingIngestOperator(BaseOperator):
    """Ingests `paths`, or else the configured `source`, and returns the number of rows by outcome.

    The arguments are those of `understanding run`. The profiles DAG processes the items. A bad row is logged and
    counted as `failed`, and does not fail the task.
    """

    template_fields = ("paths", "source", "since", "until", "understanding_conn_id")

    def __init__(
        self,
        *,
        paths: str | Sequence[str] = (),
        source: str | None = None,
        since: str | None = None,
        until: str | None = None,
        again: bool = False,
        understanding_conn_id: str = DEFAULT_CONNECTION_ID,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.paths = paths
        self.source = source
        self.since = since
        self.until = until
        self.again = again
        self.understanding_conn_id = understanding_conn_id

    def execute(self, context: Context) -> dict[str, int]:
        paths = [self.paths] if isinstance(self.paths, str) else self.paths
        hook = UnderstandingHook(self.understanding_conn_id)
        # With `render_template_as_native_obj`, a template can give a number or a datetime.
        since = self.since and str(self.since)
        until = self.until and str(self.until)
        return hook.ingest_feeds(paths, self.source, since=since, until=until, again=self.again)


class UnderstandingExportOperator(BaseOperator):
    """Exports profiles to `out`, a file or a bucket's URL, and returns the manifest.

    The arguments are those of `Store.export`, with its filters in the mapping `filters`.
    """

    template_fields = ("out", "since", "as_of", "filters", "understanding_conn_id")

    def __init__(
        self,
        *,
        out: str,
        format: str | None = None,
        embeddings: bool = False,
        flat: bool = False,
        since: str | None = None,
        as_of: str | None = None,
        filters: Mapping[str, Any] | None = None,
        understanding_conn_id: str = DEFAULT_CONNECTION_ID,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.out = out
        self.format = format
        self.embeddings = embeddings
        self.flat = flat
        self.since = since
        self.as_of = as_of
        self.filters = filters
        self.understanding_conn_id = understanding_conn_id

    def execute(self, context: Context) -> dict[str, Any]:
        return UnderstandingHook(self.understanding_conn_id).export_profiles(
            self.out,
            format=self.format,
            embeddings=self.embeddings,
            flat=self.flat,
            since=None if self.since is None else str(self.since),
            as_of=self.as_of and str(self.as_of),
            **self.filters or {},
        )
