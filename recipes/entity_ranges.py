"""Add int8 ranges to the config of the entity starter: `python recipes/entity_ranges.py DATA`.

Training the starter removes its ranges, so run this after the encoder's last round.
"""

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.runtime.int8 import measure_ranges
from content_models.text.encoder.model import load_text_encoder
from content_models.text.entities.features import UnitFeaturizer, pad_features, pad_states
from content_models.text.entities.model import INT8_RANGES_KEY
from content_models.text.entities.network import UnitTagger
from content_models.training.loop import to_tensors
from corpora import create_parser
from ranges import load_calibration_texts

OUTPUT_LAYER = "emit.1"
"""It stays in floating point, because it is small and the CRF reads its output directly."""
RANGE_DECIMALS = 2


def main() -> None:
    options = create_parser("entities", __doc__).parse_args()
    model = ModelDirectory(options.output_directory)
    tagger = model.load_weights(UnitTagger(model.config))
    featurizer = UnitFeaturizer(model.config)
    texts = list(filter(None, load_calibration_texts(options.data_directory)))
    batches = [[featurizer(passage)] for passage in load_text_encoder(model.encoder).encode_texts(texts)]

    def run_tagger() -> None:
        for batch in batches:
            tagger(*to_tensors([pad_states(batch), *pad_features(batch)]))

    ranges = {
        layer_name: magnitudes.astype(np.float64).round(RANGE_DECIMALS).tolist()
        for layer_name, magnitudes in measure_ranges(tagger, run_tagger).items()
        if layer_name != OUTPUT_LAYER
    }
    model.update_config(**{INT8_RANGES_KEY: ranges})


if __name__ == "__main__":
    main()
