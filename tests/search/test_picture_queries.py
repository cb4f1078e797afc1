"""SigLIP's text tower, with all positions and with only those of a search query."""

import pytest

from content_models.vision.image_text import siglip
from understanding.image.zero_shot import PROMPT_TEMPLATE, load_shipped_vectors


def test_all_positions_give_the_shipped_vector():
    description, expected_vector = min(load_shipped_vectors().items())
    [vector] = siglip.embed_descriptions([PROMPT_TEMPLATE.format(description)])
    assert vector @ expected_vector == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    ("query", "min_cosine"),
    [
        ("猫", 0.98),
        ("Sunset on the beach", 0.98),
        ("一只橘色的猫趴在窗台上晒太阳，窗外是下过雪的院子和几棵松树", 0.9999),
    ],
)
def test_query_vector_is_near_the_exact_vector(query, min_cosine):
    [expected_vector] = siglip.embed_descriptions([query])
    assert siglip.embed_query(query) @ expected_vector > min_cosine
