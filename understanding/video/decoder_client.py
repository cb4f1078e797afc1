"""The worker's client for its decoder process. A process that hangs or crashes fails one item, and is replaced."""

import math
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Generator, Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from content_models.runtime.machine import get_thread_count
from content_models.runtime.worker_threads import get_stream_count, raise_if_cancelled
from understanding.errors import InternalError, ItemError
from understanding.video.decoder.messages import (
    AudioChunk,
    AudioRequest,
    EmbeddedText,
    EmbeddedTextRequest,
    FrameSample,
    RenderedCovers,
    RenderRequest,
    Request,
    ScanRequest,
    VideoMetadata,
)

REPLY_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.25
"""How often a waiting thread checks whether it has been cancelled."""
_thread_state = threading.local()


class _DecoderProcess(NamedTuple):
    process: subprocess.Popen
    connection: Connection


def _spawn_process() -> _DecoderProcess:
    """Start a plain subprocess: Airflow tasks cannot have multiprocessing children, and a fork after torch hangs."""
    client_connection, server_connection = Pipe()
    total_cores = get_thread_count()
    allocated_cores = max(1, total_cores // get_stream_count())
    arguments = [str(server_connection.fileno()), str(allocated_cores), str(total_cores)]
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "understanding.video.decoder", *arguments],
        pass_fds=[server_connection.fileno()],
        stdin=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # so that Ctrl-C reaches only the worker
    )
    server_connection.close()
    return _DecoderProcess(process, client_connection)


def _kill_process(child: _DecoderProcess) -> None:
    child.process.kill()
    child.process.wait()
    child.connection.close()


def _receive_reply(connection: Connection) -> Any:
    for _ in range(math.ceil(REPLY_TIMEOUT_S / _POLL_INTERVAL_S)):
        raise_if_cancelled()
        if connection.poll(_POLL_INTERVAL_S):
            return connection.recv()
    raise ItemError(f"the decoder hung: it sent no reply within the timeout of {REPLY_TIMEOUT_S} s")


class Decoder:
    """Send requests to a decoder process, which is started on demand. Not thread-safe; see `get_decoder`."""

    def __init__(self) -> None:
        self._child: _DecoderProcess | None = None

    def start(self) -> Connection:
        """Start the process unless it is running, and return the connection to it."""
        if self._child is None:
            self._child = _spawn_process()
            self._finalizer = weakref.finalize(self, _kill_process, self._child)
        return self._child.connection

    def close(self) -> None:
        """Kill the process. The next request starts a new one."""
        if self._child:
            self._child = None
            self._finalizer()

    def scan_video(self, path: Path) -> Generator[FrameSample | VideoMetadata]:
        """Yield the sampled frames of the video at `path`, and then its metadata."""
        return self._send_request(ScanRequest(path))

    def decode_audio(self, request: AudioRequest) -> Iterator[AudioChunk]:
        """Yield the audio in chunks. A file with no audio has none."""
        return (chunk for chunk in self._send_request(request) if chunk is not None)

    def read_embedded_text(self, request: EmbeddedTextRequest) -> EmbeddedText:
        """Return the title and the subtitles that are in the container."""
        [embedded_text] = self._send_request(request)
        return embedded_text

    def render_covers(self, request: RenderRequest) -> RenderedCovers:
        """Render the frames at `request.cover_times`, and a GIF around the first of them."""
        [rendered] = self._send_request(request)
        return rendered

    def _send_request(self, request: Request) -> Generator[Any]:
        """Yield each reply to `request`, and raise one that is an exception.

        If the last reply is not read, the process is killed, so that no stale reply can answer the next request.
        """
        connection = self.start()
        is_complete = False
        try:
            connection.send(request)
            while not is_complete:
                reply = _receive_reply(connection)
                is_complete = not isinstance(reply, FrameSample | AudioChunk)
                if isinstance(reply, Exception):
                    raise reply
                yield reply
        except EOFError, ConnectionError:
            raise self._build_exit_error() from None
        finally:
            if not is_complete:
                self.close()

    def _build_exit_error(self) -> Exception:
        """Classify the exit: a signal is a native crash, which a file can cause; a status is a Python exception."""
        assert self._child
        exit_status = self._child.process.wait()
        if exit_status < 0:
            return ChildProcessError("the decoder crashed")
        return InternalError(f"the video decoder exited with status {exit_status}; its traceback is on standard error")


def get_decoder() -> Decoder:
    """Return the current thread's decoder, whose process is killed when the thread ends."""
    if not hasattr(_thread_state, "decoder"):
        _thread_state.decoder = Decoder()
    return _thread_state.decoder
