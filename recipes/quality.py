"""Rebuild the quality starter: `python recipes/quality.py DATA`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize

from content_models.model_names import SHARED_ENCODER
from content_models.text.quality.model import QualityHead, QualityScorer, write_heads
from content_models.text.quality.segments import Segment
from content_models.text.quality.training import QualityExample, WeightPrior, fit_head
from corpora import create_parser
from quality_augmentation import augment_examples
from quality_cache import load_segments
from quality_corpus import QUALITY_EXAMPLES_DIRECTORY, LabelledText, load_calibration_texts, load_training_texts
from understanding.profile import QUALITY_LABELS

BASE_RATES = {
    "clickbait": 0.15,
    "advertisement": 0.08,
    "scam": 0.03,
    "offensive": 0.03,
    "vulgar": 0.02,
    "low_information": 0.03,
}
"""The share of each label that is assumed in a feed that is open to any publisher. The scores are calibrated for it."""
PRIORS = {"clickbait": WeightPrior(0.015, 0.3), "offensive": WeightPrior(0.025, 0.25)}
"""The heads whose public labels are noisy need a narrower prior than the default."""
WRITTEN_SOURCES = {path.stem for path in QUALITY_EXAMPLES_DIRECTORY.rglob("*.txt")}
WRITTEN_EXAMPLE_WEIGHT = 4
"""The model-labelled examples are few, and are closer to a feed's items than messages and comments are."""
SOURCE_WEIGHTS = {
    "clickbait": {"clickbait_zh": 1, "clickbait_en": 0.5, "clickbait": 4, "ordinary": 1},
    "advertisement": {"quotations": 6, "footers": 2, "endings": 2},
    "scam": {"quotations": 2, "endings": 2},
    "offensive": {"cold_offensive": 0.5, "abuse": 40, "abuse from phrases": 15, "prejudice": 6, "ordinary": 6},
}
"""Training weights that replace the usual ones. Outright abuse must outscore the mild comments of `cold_offensive`."""
OTHER_HEADLINE_WEIGHT = 0.1
"""For `clickbait`, of the other sources. They were not labelled for it, and are only assumed to be negatives."""


def get_usual_weight(source: str) -> float:
    """Return the weight of an example from `source` in calibration, and by default in training."""
    return WRITTEN_EXAMPLE_WEIGHT if source in WRITTEN_SOURCES else 1


def get_training_weight(label: str, source: str) -> float:
    """Return the weight of an example from `source` in training the head of `label`."""
    default_weight = OTHER_HEADLINE_WEIGHT if label == "clickbait" else get_usual_weight(source)
    return SOURCE_WEIGHTS.get(label, {}).get(source, default_weight)


def select_examples(
    label: str,
    texts: Sequence[LabelledText],
    segments_by_text: Mapping[str, list[Segment]],
    get_weight: Callable[[str], float],
) -> list[QualityExample]:
    """Return those of `texts` that have a target for `label` and any segments."""
    examples = []
    for text in texts:
        document = [segment for part in text.texts for segment in segments_by_text[part]]
        if document and label in text.targets:
            examples.append(QualityExample(document, text.targets[label], get_weight(text.source)))
    return examples


def calibrate_head(label: str, head: QualityHead, examples: Sequence[QualityExample]) -> QualityHead:
    """Apply Platt scaling to `head`, with the positives of `examples` weighted to the base rate of `label`."""
    logits = QualityScorer({label: head}).predict_documents([example.document for example in examples]).logits[:, 0]
    targets = np.array([example.target for example in examples])
    weights = np.array([example.weight for example in examples], float)
    for target, share in ((1, BASE_RATES[label]), (0, 1 - BASE_RATES[label])):
        weights[targets == target] *= share / weights[targets == target].sum()

    def compute_loss(parameters: np.ndarray) -> float:
        scaled_logits = parameters[0] * logits + parameters[1]
        return weights @ (np.logaddexp(0, scaled_logits) - targets * scaled_logits)

    scale, offset = minimize(compute_loss, [1, 0], method="Nelder-Mead").x
    print(f"{label}: scale {scale:.2f}, offset {offset:.2f}")
    return QualityHead(head.dense_weights * scale, head.ngram_weights * scale, head.bias * scale + offset)


def main() -> None:
    options = create_parser("quality", __doc__).parse_args()
    training_texts = load_training_texts(options.data_directory)
    training_texts += augment_examples(list(training_texts))
    calibration_texts = load_calibration_texts(options.data_directory)
    all_texts = (part for text in training_texts + calibration_texts for part in text.texts)
    segments_by_text = load_segments(all_texts, options.work_directory)
    heads = {}
    for label in QUALITY_LABELS:
        examples = select_examples(label, training_texts, segments_by_text, partial(get_training_weight, label))
        head = fit_head(label, examples, PRIORS.get(label, WeightPrior()))
        calibration_examples = select_examples(label, calibration_texts, segments_by_text, get_usual_weight)
        heads[label] = calibrate_head(label, head, calibration_examples)
    write_heads(heads, {"task": "quality", "method": "head", "encoder": SHARED_ENCODER}, options.output_directory)


if __name__ == "__main__":
    main()
