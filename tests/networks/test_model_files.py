"""Hub models that have no safetensors file or no tokenizer.json."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import torch
from huggingface_hub.utils import filter_repo_objects
from tokenizers import Tokenizer
from transformers import AutoModel, XLMRobertaConfig, XLMRobertaModel

from content_models.errors import ModelUnavailableError
from content_models.pretrained import download_model, get_tokenizer_path
from content_models.runtime.cache import wrap_model_errors

TEXTS = ["央行宣布降息", "小威赢得网球大满贯", "the cat sleeps"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The files of the hub model `team/old`: a pickled checkpoint and a sentencepiece model."""
    directory = tmp_path / "hub"
    config = XLMRobertaConfig(
        vocab_size=40, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    config.save_pretrained(directory)
    torch.save(XLMRobertaModel(config).state_dict(), directory / "pytorch_model.bin")
    with (directory / "sentencepiece.bpe.model").open("wb") as model_file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=model_file, vocab_size=38, hard_vocab_limit=False, minloglevel=2
        )

    def copy_snapshot(name, revision, allow_patterns):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        for path in filter_repo_objects(directory.iterdir(), allow_patterns=allow_patterns, key=lambda path: path.name):
            shutil.copy(path, tmp_path / "snapshot")
        return tmp_path / "snapshot"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", copy_snapshot)
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    return directory


def test_pickled_checkpoint_loads(repository):
    expected_weights = torch.load(repository / "pytorch_model.bin")["embeddings.word_embeddings.weight"]
    model = AutoModel.from_pretrained(download_model("team/old"))
    np.testing.assert_array_equal(model.embeddings.word_embeddings.weight.detach(), expected_weights)


def test_sentencepiece_model_gives_its_own_pieces(repository):
    tokenizer = Tokenizer.from_file(str(get_tokenizer_path("team/old")))
    processor = sentencepiece.SentencePieceProcessor(model_file=str(repository / "sentencepiece.bpe.model"))
    for text in TEXTS:
        assert tokenizer.encode(text, add_special_tokens=False).tokens == processor.encode(text, out_type=str)


def test_pickled_checkpoint_is_not_downloaded_beside_safetensors(repository):
    (repository / "model.safetensors").touch()
    assert not (download_model("team/old") / "pytorch_model.bin").exists()


def test_checkpoint_with_a_callable_is_refused(repository, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    torch.save({"weight": FileCreator()}, repository / "pytorch_model.bin")
    with pytest.raises(ModelUnavailableError, match="Weights only load failed"), wrap_model_errors("team/old"):
        AutoModel.from_pretrained(download_model("team/old"))
    assert not (tmp_path / "created").exists()
