"""The decoder process: handle requests from an inherited socket until the worker closes it.

The arguments are the socket's file descriptor and the two fields of `CoreBudget`.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from queue import Queue

import cv2

from understanding.errors import InternalError, ItemError, Outage
from understanding.video.decoder.audio import decode_audio
from understanding.video.decoder.embedded_text import read_embedded_text
from understanding.video.decoder.frame_cache import FrameCache
from understanding.video.decoder.messages import AudioRequest, CoreBudget, EmbeddedTextRequest, RenderRequest, Request
from understanding.video.decoder.reader import open_video
from understanding.video.decoder.rendering import render_covers
from understanding.video.decoder.sampling import scan_video

MAX_QUEUED_REPLIES = 12
"""How far decoding may run ahead of the worker."""


def handle_request(request: Request, core_budget: CoreBudget, frame_cache: FrameCache) -> Iterator[object]:
    """Yield the replies to `request`. A failure is yielded as an exception, which the worker raises."""
    try:
        if isinstance(request, RenderRequest):
            yield render_covers(request, core_budget, frame_cache.pop_frames(request.path))
        elif isinstance(request, EmbeddedTextRequest):
            yield read_embedded_text(request)
        elif isinstance(request, AudioRequest):
            yield from decode_audio(request)
            yield None  # marks the end of the chunks
        else:
            frame_cache.reset_cache(request.path)
            with open_video(request.path, core_budget) as reader:
                yield from scan_video(reader, frame_cache)
    except ItemError as error:
        yield error
    except FileNotFoundError:
        yield ItemError("the stored video is missing; ingest it again with `understanding run --again`")
    except OSError as error:
        yield Outage(f"The media store cannot be read: {error}")
    except Exception:
        yield InternalError(f"the video decoder's code raised an exception:\n{traceback.format_exc().rstrip()}")


def serve_requests(connection: Connection, core_budget: CoreBudget) -> None:
    """Handle requests until `connection` is closed. A second thread sends the replies while this one decodes."""
    replies: Queue[object] = Queue(MAX_QUEUED_REPLIES)
    frame_cache = FrameCache()

    def send_replies() -> None:
        try:
            while True:
                connection.send(replies.get())
        finally:
            # The worker has gone, and the main thread may be blocked on the full queue.
            os._exit(0)

    threading.Thread(target=send_replies, daemon=True).start()
    while True:
        try:
            request = connection.recv()
        except EOFError, ConnectionError:
            return
        for reply in handle_request(request, core_budget, frame_cache):
            replies.put(reply)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    file_descriptor, allocated_cores, total_cores = (int(argument) for argument in sys.argv[1:])
    serve_requests(Connection(file_descriptor), CoreBudget(allocated_cores, total_cores))
