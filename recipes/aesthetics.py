"""Rebuild the aesthetics starter: `python recipes/aesthetics.py DATA`."""

import random

from content_models.training.options import TrainingOptions
from corpora import create_parser, load_rated_photos
from understanding.learning.tasks.photos import AestheticsTask, Rating
from understanding.pipeline.task import Example, create_item


def main() -> None:
    options = create_parser("aesthetics", __doc__).parse_args()
    ratings_by_path = load_rated_photos(options.data_directory)
    examples = [Example(create_item(video=str(path)), Rating(rating)) for path, rating in ratings_by_path.items()]
    random.Random(0).shuffle(examples)
    AestheticsTask().fit_model(examples, [], TrainingOptions("head"), options.output_directory)


if __name__ == "__main__":
    main()
