"""Embed the built-in picture descriptions that have no shipped vector: `python recipes/description_vectors.py`.

After a description changes, increment the `version` of the `tags`, `category` and `title` stages.
"""

import numpy as np
from safetensors.numpy import save_file

from content_models.vision.image_text import siglip
from understanding.components.title.descriptions import load_locations
from understanding.image.zero_shot import PROMPT_TEMPLATE, SHIPPED_VECTORS_PATH, load_shipped_vectors
from understanding.taxonomy.classes import load_photo_subjects, load_taxonomy


def list_descriptions() -> list[str]:
    """Return those of the photo subjects, of the built-in taxonomy, and of the titles' locations."""
    leaf_classes = load_taxonomy(None).classes
    described_names = {leaf.path[0] for leaf in leaf_classes if leaf.pictures}
    return [
        *(term.looks for terms in load_photo_subjects().values() for term in terms),
        *(term.looks for leaf in leaf_classes for term in leaf.pictures),
        *(", ".join(leaf.path_en) for leaf in leaf_classes if leaf.path[0] not in described_names),
        *(location.looks for location in load_locations()),
    ]


def main() -> None:
    descriptions = list_descriptions()
    vectors = load_shipped_vectors() if SHIPPED_VECTORS_PATH.exists() else {}
    if new_descriptions := [description for description in descriptions if description not in vectors]:
        new_vectors = siglip.embed_descriptions(list(map(PROMPT_TEMPLATE.format, new_descriptions)))
        vectors |= dict(zip(new_descriptions, new_vectors.astype(np.float16), strict=True))
    save_file({description: vectors[description] for description in descriptions}, SHIPPED_VECTORS_PATH)


if __name__ == "__main__":
    main()
