"""Download media from the hosts that a source allows. No message or log contains a URL's query or credentials."""

import json
import string
import threading
import time
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, urljoin

import requests
import urllib3

from understanding.errors import UserError
from understanding.feed.media import MediaUnavailableError, check_size
from understanding.feed.urls import compute_url_hash, redact_url
from understanding.settings import SourceSettings

MAX_ATTEMPTS = 3
MAX_HOST_FAILURES = 4 * MAX_ATTEMPTS
"""After this many consecutive connection failures or busy responses, a downloader stops contacting the host."""
MAX_REDIRECTS = 5
RETRY_BACKOFF_S = 0.5
"""Retry N starts after this delay times N squared."""
MAX_RETRY_AFTER_S = 30
"""A host that asks for a longer pause is not waited for, and is not contacted again until the pause has passed."""
MIN_BYTES_PER_SECOND = 20_000
"""The average speed that a download must reach, after a grace period of `media_timeout_s`."""
READ_CHUNK_BYTES = 2**18

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONDITIONAL_HEADER_BY_VALIDATOR = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_CREDENTIAL_HEADERS = ("Authorization", "Cookie")
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class TransientDownloadError(Exception):
    """An attempt failed in a way that an immediate retry may not."""


class _BusyHostError(TransientDownloadError):
    """The server answered 408, 429 or 5xx. `retry_after_s` is the pause that it asked for, or 0."""

    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"the server answers {response.status_code}")
        self.retry_after_s = 0.0
        with suppress(urllib3.exceptions.InvalidHeader):
            self.retry_after_s = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))


class _NoRedirectSession(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Neither follow a redirect nor read its body, so that the caller can validate each target."""


class _ThreadState(threading.local):
    """One session for each thread, because a requests.Session is not thread-safe."""

    def __init__(self) -> None:
        self.session = _NoRedirectSession()


class MediaDownloader:
    """Download files within the limits of `source`, with retries and conditional requests. Thread-safe."""

    def __init__(self, source: SourceSettings) -> None:
        self._source = source
        self._thread_state = _ThreadState()
        self._consecutive_failures_by_host: Counter[str] = Counter()
        self._resume_time_by_host: dict[str, float] = {}
        """The end of the pause that each host asked for, on the monotonic clock."""

    def validate_url(self, url: str) -> str:
        """Return the host of `url`, parsed as the HTTP client parses it. Raise UserError unless it is allowed."""
        try:
            parsed_url = urllib3.util.parse_url(requests.Request("GET", url).prepare().url or "")
        except requests.RequestException, ValueError:
            raise UserError(f"{redact_url(url)!r} is not a valid URL") from None
        if parsed_url.scheme not in _DEFAULT_PORTS:
            raise UserError(f"{redact_url(url)} is not an http or https URL")
        host = str(parsed_url.host)
        if parsed_url.port not in (None, _DEFAULT_PORTS[parsed_url.scheme]):
            host += f":{parsed_url.port}"
        if not any(_matches_host(host, pattern) for pattern in self._source.media_hosts):
            raise UserError(f"{host} is not among the source's media_hosts")
        return host

    def download_file(self, url: str, output_path: Path, max_bytes: int, validators: str = "") -> str | None:
        """Download `url` to `output_path`, and return the `validators` for the next download of it.

        They are JSON: the conditional request headers, keyed by a hash of the unsigned URL.
        Return None, and write nothing, if the server confirms that the file has not changed.
        """
        host = self.validate_url(url)
        url_hash = compute_url_hash(url)
        conditional_headers = json.loads(validators or "{}").get(url_hash, {})
        if self._consecutive_failures_by_host[host] >= MAX_HOST_FAILURES:
            raise MediaUnavailableError(f"cannot fetch {redact_url(url)}: {host} has stopped answering")
        for attempt in range(MAX_ATTEMPTS):
            pause_s = self._resume_time_by_host.get(host, 0) - time.monotonic()
            if pause_s > MAX_RETRY_AFTER_S:
                raise MediaUnavailableError(f"cannot fetch {redact_url(url)}: {host} asks to wait {pause_s:.0f} s")
            time.sleep(max(pause_s, RETRY_BACKOFF_S * attempt**2))
            try:
                next_headers = self._try_download(url, output_path, max_bytes, conditional_headers)
            except _BusyHostError as error:
                cause = str(error)
                self._consecutive_failures_by_host[host] += 1
                if error.retry_after_s:
                    self._resume_time_by_host[host] = time.monotonic() + error.retry_after_s
            except TransientDownloadError as error:
                cause = str(error)
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                is_timeout = isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError)
                cause = "the request timed out" if is_timeout else f"the connection failed ({type(error).__name__})"
                self._consecutive_failures_by_host[host] += 1
            else:
                self._consecutive_failures_by_host[host] = 0
                return None if next_headers is None else json.dumps({url_hash: next_headers})
        raise MediaUnavailableError(f"cannot fetch {redact_url(url)}: {cause}")

    def _try_download(
        self, url: str, output_path: Path, max_bytes: int, conditional_headers: dict[str, str]
    ) -> dict[str, str] | None:
        """Return the conditional headers for the next request, or None if the server answers 304."""
        session = self._thread_state.session
        source_headers = {name: value.get_secret_value() for name, value in self._source.media_headers.items()}
        headers = requests.structures.CaseInsensitiveDict({"User-Agent": "content-understanding"})
        headers.update(source_headers | conditional_headers | {"Accept-Encoding": "identity"})
        timeout_s = self._source.media_timeout_s
        request_url = url
        for _ in range(MAX_REDIRECTS + 1):
            with session.get(request_url, headers=headers, stream=True, timeout=timeout_s) as response:
                if response.is_redirect:
                    try:
                        # http.client decodes a header as Latin-1, so this escapes the bytes that the server sent.
                        location = quote(response.headers["Location"], safe=string.punctuation, encoding="latin-1")
                        request_url = urljoin(request_url, location)
                        self.validate_url(request_url)
                    except (UserError, ValueError) as error:
                        raise UserError(f"{redact_url(url)} redirects, and {error}") from None
                    if session.should_strip_auth(url, request_url):
                        for name in _CREDENTIAL_HEADERS:
                            headers.pop(name, None)
                    continue
                status = response.status_code
                if status == HTTPStatus.NOT_MODIFIED and conditional_headers:
                    return None
                if status in _TRANSIENT_CLIENT_ERRORS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise _BusyHostError(response)
                if status != HTTPStatus.OK:
                    raise MediaUnavailableError(f"cannot fetch {redact_url(url)}: the server answers {status}")
                self._save_body(response, output_path, max_bytes, redact_url(url))
                return {
                    header: response.headers[validator]
                    for validator, header in _CONDITIONAL_HEADER_BY_VALIDATOR.items()
                    if validator in response.headers
                }
        raise UserError(f"{redact_url(url)} redirects more than {MAX_REDIRECTS} times")

    def _save_body(self, response: requests.Response, output_path: Path, max_bytes: int, display_name: str) -> None:
        started_at = time.monotonic()
        size_bytes = 0
        with output_path.open("wb") as output:
            while True:
                check_size(max(size_bytes, response.raw.length_remaining or 0), max_bytes, display_name)
                chunk = response.raw.read1(READ_CHUNK_BYTES, decode_content=True)
                if not chunk:
                    return
                size_bytes += output.write(chunk)
                allowed_s = self._source.media_timeout_s + size_bytes / MIN_BYTES_PER_SECOND
                if time.monotonic() - started_at > allowed_s:
                    raise TransientDownloadError(f"the download is slower than {MIN_BYTES_PER_SECOND:,} bytes a second")


def _matches_host(host: str, pattern: str) -> bool:
    """Only a leading * makes `pattern` a glob, so the brackets of an IPv6 address match literally."""
    return host == pattern or (pattern.startswith("*") and fnmatchcase(host, pattern))
