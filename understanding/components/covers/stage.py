"""Select the covers of a video from its key frames, and those of an article from its pictures."""

from collections.abc import Sequence

import numpy as np

from content_models.vectors import l2_normalize
from understanding.components.covers.ranking import score_candidates, select_covers
from understanding.components.frames.stage import Frames, FramesOutput
from understanding.components.images.output import ImagesOutput
from understanding.components.images.stage import Images, has_images, list_image_keys
from understanding.components.ocr.stage import RawOcr
from understanding.components.screen_text.stage import ScreenText
from understanding.item import Item
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Cover, Profile, Record
from understanding.video.decoder.messages import RenderRequest
from understanding.video.decoder_client import get_decoder

SUPPLIED_COVER_BONUS = 1.5
"""Multiplies the score of an article's supplied cover, which its publisher chose."""


class CoversOutput(Record):
    """An item's covers, best first, and the media key of a video's GIF."""

    covers: list[Cover]
    gif: str | None = None
    rejected: list[Cover] = []
    """The pictures and the supplied cover that were not selected, which an editor can still choose."""


class Covers(Stage[CoversOutput]):
    """Select up to `max_covers` covers with their crops. A video's covers and GIF have any watermark inpainted."""

    name = "covers"
    version = 2
    pass_name = "video"
    fields = ("video", "cover")
    uses = (Frames, RawOcr, ScreenText, Images)
    settings = ("max_covers",)
    output = CoversOutput
    concurrent = True
    corrects = "cover"

    def applies_to(self, item: Item) -> bool:
        return item.kind == "video" or has_images(item)

    def model(self) -> str:
        return self.setup.get_model_label("aesthetics")

    def load(self) -> None:
        from content_models.vision.aesthetics.model import AestheticsModel

        self._aesthetics_model = AestheticsModel(self.setup.models["aesthetics"].directory)

    def run(self, jobs: Sequence[Job]) -> list[CoversOutput]:
        outputs = []
        for job in jobs:
            if key_frames := job.get(Frames):
                outputs.append(self._select_frames(job, key_frames))
            else:
                outputs.append(self._select_pictures(job.item, job.get(Images) or ImagesOutput(images=[])))
        return outputs

    def _select_frames(self, job: Job, key_frames: FramesOutput) -> CoversOutput:
        from understanding.components.covers.crops import compute_frame_crops
        from understanding.components.covers.stills import load_still

        item = job.item
        media = self.setup.media
        frames = [*key_frames.frames, *key_frames.spare_frames]
        supplied = None
        if item.cover:
            with media.open_local_path(item.cover) as path:
                supplied = load_still(path, key_frames.usual)
        candidates = [*frames, supplied.frame] if supplied else frames
        scores = score_candidates(candidates, key_frames.vector, self._aesthetics_model)
        selected_indices = select_covers(candidates, scores, self.setup.settings.max_covers)

        # The GIF is centred on the first rendered frame, so the best key frame is rendered even if it is no cover.
        frame_indices = [index for index in selected_indices if index < len(frames)] or [int(scores[:-1].argmax())]
        screen_text = job.get(ScreenText)
        watermark_regions = screen_text.marks if screen_text else []
        with media.open_local_path(item.video or "") as video_path:
            times_s = [frames[index].time_s for index in frame_indices]
            request = RenderRequest(video_path, times_s, key_frames.content_end_s, watermark_regions)
            rendered = get_decoder().render_covers(request)

        covers_by_index = {
            index: Cover(
                uri=media.put_bytes(item.id, jpeg, ".jpg"),
                time_s=time_s,
                score=scores[index],
                crops=compute_frame_crops(jpeg, time_s, job.get(RawOcr), watermark_regions),
            )
            for index, time_s, jpeg in zip(frame_indices, times_s, rendered.covers, strict=True)
            if index in selected_indices
        }
        if item.cover and supplied:
            covers_by_index[len(frames)] = Cover(uri=item.cover, time_s=None, score=scores[-1], crops=supplied.crops)
        covers = [covers_by_index.pop(index) for index in selected_indices]
        gif_key = media.put_bytes(item.id, rendered.gif, ".gif")
        return CoversOutput(covers=covers, gif=gif_key, rejected=list(covers_by_index.values()))

    def _select_pictures(self, item: Item, images: ImagesOutput) -> CoversOutput:
        from understanding.components.covers.stills import TYPICAL_PHOTO_QUALITY, load_still

        candidates = []
        covers = []
        bonuses = []
        for image in images.images:
            if not image.is_content:
                continue
            with self.setup.media.open_local_path(image.key) as path:
                still = load_still(path, TYPICAL_PHOTO_QUALITY, image)
            if still:
                candidates.append(still.frame)
                covers.append(Cover(uri=image.key, time_s=None, score=0, crops=still.crops))
                bonus = SUPPLIED_COVER_BONUS if image.source_key == item.cover else 1
                bonuses.append(0 if image.has_qr_code else bonus)
        if not candidates:
            return CoversOutput(covers=[])

        item_vector = l2_normalize(np.sum([candidate.vector for candidate in candidates], axis=0))
        scores = np.minimum(1, score_candidates(candidates, item_vector, self._aesthetics_model) * bonuses).round(3)
        for cover, score in zip(covers, scores.tolist(), strict=True):
            cover.score = score
        selected_indices = select_covers(candidates, scores, self.setup.settings.max_covers) if scores.any() else []
        return CoversOutput(
            covers=[covers[index] for index in selected_indices],
            rejected=[cover for index, cover in enumerate(covers) if index not in selected_indices],
        )

    def corrected(self, output: CoversOutput | None, item: Item) -> CoversOutput | None:
        """Put the cover of the latest correction first, even if it is no longer among the candidates.

        That cover has every crop that was corrected for it.
        """
        if not output or self.lost(item):
            return output
        values = [correction.value for correction in item.corrections_of(self.corrects)]
        chosen_cover = Cover(**values[-1]["cover"])
        candidates = (cover for cover in [*output.covers, *output.rejected] if cover.uri == chosen_cover.uri)
        chosen_cover = next(candidates, chosen_cover)
        crops = dict(chosen_cover.crops)
        for value in values:
            if value["cover"]["uri"] == chosen_cover.uri:
                crops |= value.get("crops", {})
        chosen_cover = chosen_cover.model_copy(update={"corrected": True, "crops": crops})
        other_covers = [
            cover
            for cover in output.covers
            if cover.uri != chosen_cover.uri and (cover.time_s is None or cover.time_s != chosen_cover.time_s)
        ]
        return output.model_copy(update={"covers": [chosen_cover, *other_covers]})

    def lost(self, item: Item) -> list[int]:
        """Return the latest correction's id if the item no longer has the video or image that its cover came from."""
        correction = item.corrections_of(self.corrects)[-1]
        return [] if correction.value["of"] in (item.video, item.cover, *list_image_keys(item)) else [correction.id]

    def publish(self, output: CoversOutput, profile: Profile) -> None:
        profile.covers = output.covers
        if profile.video:
            profile.video.covers = output.covers
            profile.video.gif = output.gif
