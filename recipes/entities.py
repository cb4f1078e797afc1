"""Train the entity starter further, on the frozen encoder: `python recipes/entities.py DATA`.

The encoder's first round reads each sentence about once, which is too little for a new head. Run this before round 2.
"""

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.fine_tuning import LoraEncoder
from content_models.text.entities.model import INT8_RANGES_KEY
from content_models.text.entities.network import UnitTagger
from content_models.text.entities.training import AnnotatedSentence, TaggerObjective
from content_models.text.objectives import train_heads
from content_models.training.options import TrainingSchedule
from corpora import create_parser
from entity_corpus import load_datasets, sample_sentences

PASS_COUNTS = {
    "cluener": 0.6,
    "peoples_daily_ner": 1.3,
    "msra_ner": 1.1,
    "youku_ner": 1,
    "ecommerce_ner": 0.1,
    "multiconer2_en": 0.25,
    "crossner": 1,
    "english news": 1,
    "headlines": 0.3,
    "templates": 0.6,
    "model-labelled": 2.2,
}
SCHEDULE = TrainingSchedule(epochs=4, batch_size=32, learning_rate=2e-3)


class ResumedObjective(TaggerObjective):
    """The entity objective, starting from the weights and the vocabulary of `initial_head`."""

    def __init__(
        self,
        sentences: list[AnnotatedSentence],
        validation_sentences: list[AnnotatedSentence],
        encoder_config: EncoderConfig,
        initial_head: ModelDirectory,
    ) -> None:
        config = {key: value for key, value in initial_head.config.items() if key != INT8_RANGES_KEY}
        super().__init__(sentences, validation_sentences, encoder_config, config)
        self._initial_head = initial_head

    def build_head(self, encoder: LoraEncoder | None) -> UnitTagger:
        head = super().build_head(encoder)
        self._initial_head.load_weights(head)
        return head


def main() -> None:
    options = create_parser("entities", __doc__).parse_args()
    datasets = load_datasets(options.data_directory, options.work_directory)
    sentences, validation_sentences = sample_sentences(datasets, PASS_COUNTS)
    encoder_config = EncoderConfig(SHARED_ENCODER)
    initial_head = ModelDirectory(STARTERS_DIRECTORY / "entities")
    objective = ResumedObjective(sentences, validation_sentences, encoder_config, initial_head)
    train_heads([objective], encoder_config, SCHEDULE, options.output_directory)


if __name__ == "__main__":
    main()
