"""Renders a frame that an editor chose in the same way as the covers: upright, and without the watermark."""

from contextlib import closing, suppress
from typing import Any

from understanding.components.frames.stage import Frames, FramesOutput
from understanding.components.ocr.stage import OcrOutput, RawOcr
from understanding.components.screen_text.stage import ScreenText, ScreenTextOutput
from understanding.errors import ItemError, Message, NotFound, UserError
from understanding.pipeline.assembly import parse_stored_output
from understanding.pipeline.plan import Plan
from understanding.pipeline.takedown import purge_media
from understanding.store import items, profiles, results
from understanding.video.decoder.messages import RenderRequest
from understanding.video.decoder_client import Decoder

END_MARGIN_S = 0.2
"""A time after the last frame is moved back to this much before the end."""


def create_cover_from_frame(plan: Plan, item_id: str, time_s: float) -> dict[str, Any]:
    """Store the frame of `item_id` at `time_s` as an image, and return the value of its correction."""
    from understanding.components.covers.crops import compute_frame_crops

    workspace = plan.workspace
    with workspace.begin_read() as db:
        item = items.load_items(db, [item_id]).get(item_id)
        item_results = results.load_results(db, [item_id])[item_id]
        profile = next(profiles.load_stored_profiles(db, [item_id]), None)
    if not item:
        raise NotFound(Message("There is no item %(id)r", id=item_id))
    video = profile.video if profile and profile.state != "pending" else None
    frames = parse_stored_output(plan.stages[Frames.name], item_results.get(Frames.name))
    if not (item.video and video and isinstance(frames, FramesOutput)):
        raise UserError(Message("Item %(id)r has no video that has been processed", id=item_id))
    if time_s > video.duration_s:
        raise UserError(
            Message(
                "There is no frame at %(time)s s; the video lasts %(duration).1f s",
                time=time_s,
                duration=video.duration_s,
            )
        )
    screen_text = parse_stored_output(plan.stages[ScreenText.name], item_results.get(ScreenText.name))
    watermark_regions = screen_text.marks if isinstance(screen_text, ScreenTextOutput) else ()
    with workspace.media.open_local_path(item.video) as video_path:
        request = RenderRequest(video_path, [round(time_s, 3)], frames.content_end_s, watermark_regions)
        time_s, image_bytes = _render_frame(request, video.duration_s)
    ocr_output = parse_stored_output(plan.stages[RawOcr.name], item_results.get(RawOcr.name))
    crops = compute_frame_crops(
        image_bytes, time_s, ocr_output if isinstance(ocr_output, OcrOutput) else None, watermark_regions
    )
    media_key = workspace.media.put_bytes(item_id, image_bytes, ".jpg")
    # The item may have been taken down while the frame was rendered.
    with workspace.begin_write() as db:
        items.mark_for_purge(db, items.load_tombstones(db, [item_id]))
    purge_media(workspace, [item_id])
    return {"cover": {"uri": media_key, "time_s": time_s, "score": 1, "crops": crops}, "of": item.video}


def _render_frame(request: RenderRequest, duration_s: float) -> tuple[float, bytes]:
    """Return the time and the JPEG of the one cover in `request`, or of an earlier frame if none is that late."""
    [time_s] = request.cover_times
    # The decoder is closed afterwards, so that a web server does not keep one for each of its threads.
    with closing(Decoder()) as decoder:
        try:
            with suppress(ItemError):
                return time_s, decoder.render_covers(request).covers[0]
            time_s = round(max(0, min(time_s, duration_s - END_MARGIN_S)), 3)
            return time_s, decoder.render_covers(request._replace(cover_times=[time_s])).covers[0]
        except (ItemError, ChildProcessError) as error:
            raise UserError(
                Message("There is no frame at %(time)s s: %(cause)s", time=time_s, cause=str(error))
            ) from None
