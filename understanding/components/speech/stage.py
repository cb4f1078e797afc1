"""Transcribe the speech in a video."""

from collections.abc import Sequence

from content_models.audio.log_mel import SAMPLE_RATE
from content_models.model_names import WHISPER
from content_models.pretrained import get_model_version
from understanding.components.screen_text.stage import ScreenText
from understanding.components.shots.stage import Shots
from understanding.components.subtitles.stage import Subtitles
from understanding.pipeline.stage import Job, Setup, Stage
from understanding.profile import Profile, TimedLine
from understanding.text.fields import TextField, TextSupplier
from understanding.text.normalise import to_simplified_chinese
from understanding.text.parts import FULL_HEADLINE_BYTES
from understanding.video.decoder.messages import AudioRequest
from understanding.video.decoder_client import get_decoder

CHUNK_DURATION_S = 300
"""Audio is decoded and transcribed in chunks of this length, which bounds the memory that a long video takes."""
MAX_DEFAULT_DURATION_S = 120
"""Under the scope `without_text`, only this much of the start is transcribed. It is enough to tell the subject."""
SPEECH_FIELD = TextField("speech", source="speech", max_weight=0.5, is_spoken=True)


class SpeechOutput(TextSupplier):
    """A video's transcript, which it supplies to the text stages."""

    lines: list[TimedLine] | None
    """None if the video was not transcribed, because it has other text."""

    def get_texts(self) -> dict[TextField, str]:
        return {SPEECH_FIELD: "\n".join(line.text for line in self.lines or ())}


def _has_other_text(job: Job) -> bool:
    """Return whether the video has subtitles, or at least as much topic text and captions as a full headline."""
    subtitles = job.get(Subtitles)
    screen_text = job.get(ScreenText)
    screen_byte_count = len("".join(screen_text.get_texts().values()).encode()) if screen_text else 0
    return bool(subtitles and subtitles.lines) or screen_byte_count >= FULL_HEADLINE_BYTES


class Speech(Stage[SpeechOutput]):
    """Transcribe the videos in `speech_scope`. Whisper is loaded when the first of them turns out to have speech."""

    name = "speech"
    version = 2
    pass_name = "video"
    kinds = ("video",)
    fields = ("video",)
    needs = (Shots,)
    uses = (ScreenText, Subtitles)
    output = SpeechOutput
    concurrent = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._model_name = setup.settings.speech_model or WHISPER
        self._scope = setup.settings.speech_scope or ("all" if setup.settings.speech_model else "without_text")

    def off(self) -> str:
        return "the speech_scope setting is none" if self._scope == "none" else ""

    def model(self) -> str:
        return f"{get_model_version(self._model_name)} {self._scope}"

    def run(self, jobs: Sequence[Job]) -> list[SpeechOutput]:
        return [SpeechOutput(lines=self._transcribe_video(job) if self._is_in_scope(job) else None) for job in jobs]

    def _is_in_scope(self, job: Job) -> bool:
        return self._scope == "all" or not _has_other_text(job)

    def _find_end(self, job: Job) -> float:
        """Return the time at which transcription ends. A platform's end card speaks the platform's name."""
        screen_text = job.get(ScreenText)
        end_card_s = screen_text.watermark.end_card_s if screen_text and screen_text.watermark else None
        content_end_s = end_card_s or job[Shots].duration_s
        return content_end_s if self._scope == "all" else min(content_end_s, MAX_DEFAULT_DURATION_S)

    def _transcribe_video(self, job: Job) -> list[TimedLine]:
        from content_models.audio.speech import transcribe_audio

        until_s = self._find_end(job)
        lines = []
        with self.setup.media.open_local_path(job.item.video or "") as video_path:
            request = AudioRequest(video_path, min(CHUNK_DURATION_S, until_s), until_s)
            for chunk in get_decoder().decode_audio(request):
                samples = chunk.samples[: max(0, round((until_s - chunk.start_s) * SAMPLE_RATE))]
                for line in transcribe_audio(samples, self._model_name):
                    text = to_simplified_chinese(line.text) if line.language == "zh" else line.text
                    start_s = round(max(0, chunk.start_s + line.start_s), 2)
                    lines.append(TimedLine(text=text, start_s=start_s, end_s=round(chunk.start_s + line.end_s, 2)))
        return lines

    def publish(self, output: SpeechOutput, profile: Profile) -> None:
        if profile.video:
            profile.video.speech = output.lines
