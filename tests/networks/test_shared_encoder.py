"""The shared encoder, which is shipped as a difference from a published one."""

import hashlib
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from content_models.encoder_difference import WORD_EMBEDDINGS, apply_difference, compute_difference
from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.pretrained import DIFFERENCE_FILE, REVISIONS, SHARED_ENCODER_DIRECTORY
from content_models.runtime.torch_backend import TorchNetwork
from content_models.text.encoder.model import load_text_encoder
from content_models.text.entities.model import INT8_RANGES_KEY, EntityTagger
from content_models.text.entities.network import UnitTagger

MEGABYTE = 10**6


@pytest.mark.parametrize("seed", range(5))
def test_a_difference_rebuilds_the_tuned_weights_from_the_selected_layers(tmp_path, seed):
    rng = np.random.default_rng(seed)
    layer_indices = sorted(rng.choice(12, 3, replace=False).tolist())
    base_weights = {f"encoder.layer.{index}.weight": rng.normal(size=(4, 6)).astype(np.float32) for index in range(12)}
    base_weights[WORD_EMBEDDINGS] = rng.normal(size=(50, 6)).astype(np.float32)
    save_file(base_weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"num_hidden_layers": 12}))
    tuned_weights = {
        f"encoder.layer.{index}.weight": base_weights[f"encoder.layer.{base_index}.weight"] + rng.uniform(-1, 1, (4, 6))
        for index, base_index in enumerate(layer_indices)
    }
    tuned_weights[WORD_EMBEDDINGS] = base_weights[WORD_EMBEDDINGS].copy()
    tuned_weights[WORD_EMBEDDINGS][[7, 31]] += 0.5

    difference = compute_difference(tmp_path, tuned_weights, layer_indices)
    save_file(difference, tmp_path / DIFFERENCE_FILE)
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    apply_difference(tmp_path, tmp_path / DIFFERENCE_FILE, output_directory)

    weights = load_file(output_directory / "model.safetensors")
    assert difference["token_ids"].tolist() == [7, 31]
    assert json.loads((output_directory / "config.json").read_text())["num_hidden_layers"] == 3
    assert weights.keys() == tuned_weights.keys()
    for name, expected_array in tuned_weights.items():
        np.testing.assert_allclose(weights[name], expected_array, atol=0.004)


def test_the_revision_is_the_digest_of_the_shipped_difference():
    content = (SHARED_ENCODER_DIRECTORY / DIFFERENCE_FILE).read_bytes()
    assert REVISIONS[SHARED_ENCODER] == hashlib.sha256(content).hexdigest()


def test_shipped_weights_are_within_the_size_limits():
    sizes = [path.stat().st_size for path in STARTERS_DIRECTORY.parent.rglob("*.safetensors")]
    assert max(sizes) < 45 * MEGABYTE
    assert sum(sizes) < 80 * MEGABYTE


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        ("凯尔特人加时险胜,塔图姆砍下三双", "篮球"),
        ("五花肉焯水后小火炖四十分钟", "家常菜"),
        ("沪指午后跳水,两市成交破万亿", "股票"),
        ("Shares fell after the bank cut its profit forecast", "股票"),
    ],
)
def test_a_text_is_nearest_to_the_name_of_its_subject(text, expected_name):
    names = ["篮球", "足球", "家常菜", "股票", "跳水", "养猪", "电影", "手机"]
    encoder = load_text_encoder(SHARED_ENCODER)
    similarities = encoder.embed_texts(names) @ encoder.embed_texts([text])[0]
    assert names[similarities.argmax()] == expected_name


def test_entity_starter_in_int8_matches_torch_float32():
    starter = ModelDirectory(STARTERS_DIRECTORY / "entities")
    reference = EntityTagger(starter)
    reference._network = TorchNetwork(starter.load_weights(UnitTagger(starter.config)), "cpu", half=False)
    texts = ["刘德华在台湾举办演唱会,华为公司赞助。", "Maria Lopez left Harvard University for Madrid."]
    assert "context.blocks.0" in starter.config[INT8_RANGES_KEY]
    for passage in load_text_encoder(SHARED_ENCODER).encode_texts(texts):
        marginals = EntityTagger(starter).compute_label_marginals(passage)
        np.testing.assert_allclose(marginals, reference.compute_label_marginals(passage), atol=0.1)


def test_stored_vectors_of_unrelated_articles_are_nearly_orthogonal(sample_store):
    vectors = sample_store.embeddings([profile.id for profile in sample_store.query(kind="article")]).vectors
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    assert abs(np.median(cosines)) < 0.15
