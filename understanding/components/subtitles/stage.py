"""Read the words that come with a video as text: its subtitle file or track, and the title in its container."""

from collections.abc import Sequence

from understanding.components.shots.stage import Shots
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Profile, TimedLine
from understanding.text.fields import TextField, TextSupplier
from understanding.video.decoder.messages import EmbeddedTextRequest
from understanding.video.decoder_client import get_decoder

EMBEDDED_TITLE_FIELD = TextField("video.embedded_title", source="subtitles", max_weight=0.4, is_headline=True)
SUBTITLES_FIELD = TextField("subtitles", source="subtitles", max_weight=0.5, is_spoken=True)
UNUSABLE_FILE_NOTE = "The subtitle file was not used: it has no SRT, VTT or ASS cue within the video's duration."


class SubtitlesOutput(TextSupplier):
    """A video's subtitles and embedded title, which it supplies to the text stages."""

    lines: list[TimedLine]
    title: str | None
    has_unusable_file: bool

    def get_texts(self) -> dict[TextField, str]:
        distinct_texts = dict.fromkeys(line.text for line in self.lines)
        return {EMBEDDED_TITLE_FIELD: self.title or "", SUBTITLES_FIELD: "\n".join(distinct_texts)}


class Subtitles(Stage[SubtitlesOutput]):
    """Take the item's subtitle file, or else the video's main text track. It runs no model and decodes no frame."""

    name = "subtitles"
    pass_name = "video"
    kinds = ("video",)
    fields = ("video", "subtitles")
    needs = (Shots,)
    output = SubtitlesOutput
    concurrent = True

    def run(self, jobs: Sequence[Job]) -> list[SubtitlesOutput]:
        return [self._read_subtitles(job) for job in jobs]

    def _read_subtitles(self, job: Job) -> SubtitlesOutput:
        from understanding.components.subtitles.cues import convert_cues, parse_subtitle_file
        from understanding.components.subtitles.embedded_title import parse_embedded_title

        duration_s = job[Shots].duration_s
        file_lines = []
        if job.item.subtitles:
            with self.setup.media.open_local_path(job.item.subtitles) as subtitles_path:
                file_lines = convert_cues(parse_subtitle_file(subtitles_path.read_text(encoding="utf-8")), duration_s)
        with self.setup.media.open_local_path(job.item.video or "") as video_path:
            embedded_text = get_decoder().read_embedded_text(EmbeddedTextRequest(video_path, needs_cues=not file_lines))
        return SubtitlesOutput(
            lines=file_lines or convert_cues(embedded_text.cues, duration_s),
            title=parse_embedded_title(embedded_text.title),
            has_unusable_file=bool(job.item.subtitles) and not file_lines,
        )

    def publish(self, output: SubtitlesOutput, profile: Profile) -> None:
        if profile.video:
            profile.video.subtitles = output.lines
            profile.video.embedded_title = output.title
            if output.has_unusable_file:
                profile.video.notes.append(UNUSABLE_FILE_NOTE)
