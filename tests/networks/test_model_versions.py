"""A model's version identifies its content, and resolves to the model."""

import hashlib
import os
import shutil

import pytest

from content_models import pretrained
from content_models.model_directory import ModelDirectory
from content_models.model_names import SENTENCE_ENCODER
from content_models.pretrained import get_model_reference, get_model_version, resolve_model_name, to_model_version
from content_models.text.encoder.config import WORD_VECTORS_PREFIX, EncoderConfig
from content_models.text.encoder.head_encoder import record_encoder_version
from content_models.training.options import TrainingOptions
from understanding.errors import UserError
from understanding.store.models import open_model_directory


@pytest.fixture
def directory(tmp_path):
    encoder_directory = tmp_path / "encoder"
    encoder_directory.mkdir()
    (encoder_directory / "model.safetensors").write_bytes(b"weights 1")
    return encoder_directory


def replace_weights(directory):
    """Write other weights with the same size and modification time, as `cp --preserve` can."""
    path = directory / "model.safetensors"
    status = path.stat()
    path.write_bytes(b"weights 2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_version_ignores_the_path_the_modification_time_and_the_model_card(directory, tmp_path):
    copied_directory = shutil.copytree(directory, tmp_path / "copy")
    os.utime(copied_directory / "model.safetensors", (0, 0))
    (copied_directory / "README.md").write_text("A model card")
    assert get_model_version(str(copied_directory)) == get_model_version(str(directory))


def test_version_of_replaced_weights_does_not_resolve(directory):
    reference = get_model_reference(str(directory))
    replace_weights(directory)
    assert resolve_model_name(reference) is None


def test_version_is_computed_without_reading_unchanged_weights_again(directory, monkeypatch):
    expected_version = get_model_version(str(directory))
    monkeypatch.delattr(hashlib, "file_digest")
    assert get_model_version(str(directory)) == expected_version


def test_version_resolves_to_a_moved_directory(directory, tmp_path):
    version = get_model_version(str(directory))
    moved_directory = str(directory.rename(tmp_path / "moved"))
    assert resolve_model_name(version, [str(directory), moved_directory]) == moved_directory


def test_reference_has_the_path_and_the_version(directory):
    reference = get_model_reference(str(directory))
    assert resolve_model_name(reference) == str(directory)
    assert to_model_version(reference) == get_model_version(str(directory))


def test_released_version_of_a_directory_resolves(directory):
    os.utime(directory / "model.safetensors", ns=(0, 10**18))
    revision = hashlib.sha256(b"[('model.safetensors', 9, 1000000000000000000)]").hexdigest()[:8]
    assert resolve_model_name(f"{directory}@{revision}") == str(directory)


@pytest.mark.parametrize(
    ("version", "expected_name"),
    [
        (f"{SENTENCE_ENCODER}@e8f8c211", SENTENCE_ENCODER),
        (f"{SENTENCE_ENCODER}@00000000", None),
        ("team/encoder@main", "team/encoder"),
        (f"team/encoder@{'a' * 40}", f"team/encoder@{'a' * 40}"),
    ],
)
def test_version_of_a_hub_model_resolves_to_that_revision(version, expected_name):
    assert resolve_model_name(version) == expected_name


@pytest.mark.parametrize("name", [SENTENCE_ENCODER, WORD_VECTORS_PREFIX + SENTENCE_ENCODER, "team/encoder"])
def test_fingerprint_is_empty_for_the_released_description(name):
    assert EncoderConfig(name).fingerprint == ""


def test_fingerprint_changes_with_the_revision_and_the_window(monkeypatch):
    fingerprints = {EncoderConfig(SENTENCE_ENCODER).fingerprint}
    monkeypatch.setitem(pretrained.REVISIONS, SENTENCE_ENCODER, "0" * 40)
    fingerprints.add(EncoderConfig(SENTENCE_ENCODER).fingerprint)
    monkeypatch.setattr(EncoderConfig, "window_token_count", 254)
    fingerprints.add(EncoderConfig(SENTENCE_ENCODER).fingerprint)
    assert len(fingerprints) == 3


def test_head_is_rejected_once_its_frozen_encoder_has_changed(directory, tmp_path):
    head = ModelDirectory.write(tmp_path / "head", {"task": "category", "encoder": str(directory)})
    record_encoder_version(head)
    assert open_model_directory(head.path, ["category"]).encoder == str(directory)
    replace_weights(directory)
    with pytest.raises(UserError, match="is missing or has changed"):
        open_model_directory(head.path, ["category"])


def test_training_pins_a_hub_encoder_to_its_commit(tmp_path, monkeypatch):
    commit = "a" * 40
    repository_directory = tmp_path / "models--team--encoder"
    (repository_directory / "snapshots" / commit).mkdir(parents=True)
    (repository_directory / "snapshots" / commit / "config.json").write_text("{}")
    (repository_directory / "refs").mkdir()
    (repository_directory / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    options = TrainingOptions("head", "team/encoder")
    assert options.shared_encoder == f"team/encoder@{commit}"
    assert options.native_encoder == f"team/encoder@{commit}"
