"""The tokenizer that loads only the pieces of each batch must give the tokens of the whole vocabulary."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from content_models.model_names import SHARED_ENCODER
from content_models.pretrained import get_tokenizer_path
from content_models.text.encoder.subword_tokenizer import (
    LazyUnigramTokenizer,
    SubwordTokenizer,
    load_subword_tokenizer,
)

FRAGMENTS = [
    *"中华人民共和国 小威廉姆斯 大满贯 internationalization 's 3.14 ＮＢＡ ﬁ 𠀀 稣 😀 สวัสดี".split(),
    *"<s> <mask> <unk> ＜s＞ ▁".split(),
    " ",
    "\n",
    "\0",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)


@pytest.fixture(scope="module")
def tokenizers():
    path = get_tokenizer_path(SHARED_ENCODER)
    return load_subword_tokenizer(path), SubwordTokenizer(path.parent)


def to_lists(tokenized_texts):
    return [(ids.tolist(), offsets.tolist()) for ids, offsets in tokenized_texts]


@given(texts=st.lists(TEXTS, max_size=4))
@example(texts=["".join(FRAGMENTS), " ".join(FRAGMENTS), ""])
def test_tokens_and_offsets_equal_those_of_the_whole_vocabulary(tokenizers, texts):
    lazy_tokenizer, whole_tokenizer = tokenizers

    assert isinstance(lazy_tokenizer, LazyUnigramTokenizer)
    assert lazy_tokenizer.special_ids == whole_tokenizer.special_ids
    assert to_lists(lazy_tokenizer.tokenize_texts(texts)) == to_lists(whole_tokenizer.tokenize_texts(texts))


def test_wordpiece_tokenizer_is_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "play": 1, "##ing": 2}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    tokenized_texts = load_subword_tokenizer(tmp_path / "tokenizer.json").tokenize_texts(["playing x"])

    assert to_lists(tokenized_texts) == [([1, 2, 0], [[0, 4], [4, 7], [8, 9]])]
