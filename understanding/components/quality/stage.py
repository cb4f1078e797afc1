"""Score an item's texts for clickbait, advertising, scams, abuse, vulgarity and lack of information."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from content_models.logits import sigmoid
from content_models.text.passage import Passage
from content_models.text.quality.model import QualityScorer, load_heads
from content_models.text.quality.segments import Segment, split_segments
from understanding.components.images.output import ImageAnalysis
from understanding.components.images.stage import Images
from understanding.components.quality.video_stage import VideoDefects
from understanding.components.text_stage import TextStage
from understanding.item import Item
from understanding.pipeline.model_stage import ModelStage
from understanding.pipeline.stage import Job
from understanding.profile import (
    QUALITY_FLAG_SCORE,
    QUALITY_LABELS,
    ContactDetail,
    MatchedWord,
    Profile,
    QualityEvidence,
    QualityScores,
)
from understanding.taxonomy.files import compute_file_digest
from understanding.text.normalise import normalise_text
from understanding.text.parts import collect_texts, encode_text_parts

if TYPE_CHECKING:
    from understanding.components.quality.word_lists import WordLists

IMAGES_FIELD = "images"
SCORE_DECIMALS = 4
MAX_LISTED_MATCHES = 20
"""The most contact details, and the most matched words, in one output."""


class QualityOutput(QualityScores):
    """The profile's `quality`."""


def _list_images(job: Job) -> list[ImageAnalysis]:
    images_output = job.get(Images)
    return images_output.images if images_output else []


def _encode_card_texts(job: Job, encoder: str) -> list[Passage]:
    """Encode the text of the job's banners and QR cards, which the encoder pass omits, and which often advertises."""
    from content_models.text.encoder.model import load_text_encoder

    texts = [normalise_text(image.text).text for image in _list_images(job) if not image.is_content]
    return load_text_encoder(encoder).encode_texts(list(dict.fromkeys(texts))) if any(texts) else []


def segment_jobs(jobs: Sequence[Job], encoder: str) -> list[list[Segment]]:
    """Return the segments of each job's texts, those of its title or other headline first."""
    documents = []
    for job, parts in zip(jobs, encode_text_parts(jobs, encoder), strict=True):
        passages = [passage for part, passage in parts if part.field.is_headline]
        passages += [passage for part, passage in parts if not part.field.is_headline]
        passages += _encode_card_texts(job, encoder)
        documents.append([segment for passage in passages if len(passage.ids) for segment in split_segments(passage)])
    return documents


def _collect_written_texts(job: Job) -> dict[str, str]:
    """Return the job's texts before normalisation, by field name, with all the text of its pictures."""
    texts = {field.name: text for field, text in collect_texts(job).items() if text and not field.is_illustration}
    if images := _list_images(job):
        texts[IMAGES_FIELD] = "\n".join(image.text for image in images)
    return texts


def _find_contact_details(job: Job) -> list[ContactDetail]:
    """Return the distinct contact details in the job's texts, and then the QR codes in its pictures."""
    from understanding.components.quality.contact_details import find_contact_details

    details = [
        detail for field, text in _collect_written_texts(job).items() for detail in find_contact_details(text, field)
    ]
    details += [
        ContactDetail(type="qr_code", text=payload, value=payload, field=IMAGES_FIELD)
        for image in _list_images(job)
        if image.has_qr_code
        for payload in image.qr_payloads or [""]
    ]
    details_by_value: dict[tuple[str, str], ContactDetail] = {}
    for detail in details:
        details_by_value.setdefault((detail.type, detail.value), detail)
    return list(details_by_value.values())[:MAX_LISTED_MATCHES]


class Quality(ModelStage[QualityOutput], TextStage[QualityOutput]):
    """Apply the heads of the `quality` model and the `quality_words` table, and list the contact details."""

    name = "quality"
    task = "quality"
    uses = (*TextStage.uses, VideoDefects)
    output = QualityOutput
    concurrent = True
    corrects = "quality"

    def model(self) -> str:
        words_path = self.setup.settings.quality_words
        return super().model() + (f" words-{compute_file_digest(words_path)}" if words_path else "")

    def reads(self, item: Item) -> object:
        return item.kind

    def load(self) -> None:
        from understanding.components.quality.word_lists import WordLists

        words_path = self.setup.settings.quality_words
        self._word_lists: WordLists | None = WordLists(words_path) if words_path else None
        self._scorer = QualityScorer(load_heads(self.active_version.directory))

    def run(self, jobs: Sequence[Job]) -> list[QualityOutput]:
        documents = segment_jobs(jobs, self.active_version.directory.encoder)
        predictions = iter(self._predict_documents([document for document in documents if document]))
        no_text_scores = dict.fromkeys(QUALITY_LABELS, 0.0) | {"low_information": 1.0}
        return [
            self._build_output(job, *next(predictions)) if document else self._build_output(job, no_text_scores, {})
            for job, document in zip(jobs, documents, strict=True)
        ]

    def _predict_documents(
        self, documents: Sequence[list[Segment]]
    ) -> list[tuple[dict[str, float], dict[str, Segment]]]:
        """Return, for each of `documents`, the score and the segment with the greatest evidence of each label."""
        if not documents:
            return []
        prediction = self._scorer.predict_documents(documents)
        score_rows = sigmoid(prediction.logits.astype(float)).round(SCORE_DECIMALS).tolist()
        labels = self._scorer.score_names
        return [
            (
                dict(zip(labels, scores, strict=True)),
                {label: document[index] for label, index in zip(labels, indices, strict=True)},
            )
            for document, scores, indices in zip(
                documents, score_rows, prediction.evidence_indices.tolist(), strict=True
            )
        ]

    def _build_output(
        self, job: Job, model_scores: Mapping[str, float], segments_by_label: Mapping[str, Segment]
    ) -> QualityOutput:
        scores = dict(model_scores)
        if job.item.video or any(image.is_content for image in _list_images(job)):
            # The text need not inform if a video or a picture does.
            scores["low_information"] = 0.0
        evidence = [
            QualityEvidence.model_validate({"label": label, "text": segment.text.strip()})
            for label, segment in segments_by_label.items()
            if scores[label] >= QUALITY_FLAG_SCORE
        ]
        video_output = job.get(VideoDefects)
        matched_words = self._find_words(job)
        for match in matched_words:
            scores[match.label] = max(scores[match.label], match.score)
        return QualityOutput.model_validate(
            {
                **scores,
                "contact_details": _find_contact_details(job),
                "video_defects": video_output.defects if video_output else [],
                "evidence": evidence,
                "matched_words": matched_words[:MAX_LISTED_MATCHES],
                "source": self._source,
            }
        )

    @cached_property
    def _source(self) -> str:
        return str(self.active_version)

    def _find_words(self, job: Job) -> list[MatchedWord]:
        """Return the entries of the `quality_words` table that the job's texts contain, the highest score first."""
        if not self._word_lists:
            return []
        text = "。".join(_collect_written_texts(job).values())
        return sorted(self._word_lists.find_words(text), key=lambda match: -match.score)

    def corrected(self, output: QualityOutput | None, item: Item) -> QualityOutput | None:
        """Set the score of each corrected label to 1 or 0. The latest correction of a label wins."""
        scores = {
            correction.value["label"]: float(correction.value["applies"])
            for correction in item.corrections_of(self.corrects)
        }
        output = output or QualityOutput(source="correction")
        evidence = [entry for entry in output.evidence if scores.get(entry.label, 1)]
        corrected_labels = [label for label in QUALITY_LABELS if label in scores]
        return output.model_copy(update={**scores, "evidence": evidence, "corrected_labels": corrected_labels})

    def publish(self, output: QualityOutput, profile: Profile) -> None:
        profile.quality = output
