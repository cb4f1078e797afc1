"""The states of a very long text, which the encoder keeps in a file."""

import numpy as np

from content_models.file_backed_array import FileBackedArray
from content_models.text.encoder import model
from content_models.text.quality.segments import split_segments
from understanding.pipeline.plan import create_plan
from understanding.store.workspace import Workspace


def test_states_in_a_file_equal_those_in_memory(monkeypatch):
    encoder = model.load_text_encoder(create_plan(Workspace()).setup.models["entities"].directory.encoder)
    texts = ["短标题", "".join(f"第{index}场比赛在杭州举行，陈志远获胜。" for index in range(60)), "另一个标题"]
    expected_passages = encoder.encode_texts(texts)
    monkeypatch.setattr(model, "MAX_IN_MEMORY_TOKENS", 100)
    monkeypatch.setattr(model, "WINDOWS_PER_WRITE", 2)
    passages = encoder.encode_texts(texts)

    assert [isinstance(passage.states, FileBackedArray) for passage in passages] == [False, True, False]
    for passage, expected_passage in zip(passages, expected_passages, strict=True):
        assert np.array_equal(passage.states[:], expected_passage.states)
        assert np.array_equal(passage.vector, expected_passage.vector)
    token_indices = np.array([[5, 400], [0, 1]])
    assert np.array_equal(passages[1].states[token_indices], expected_passages[1].states[token_indices])
    assert np.array_equal(split_segments(passages[1])[-1].embedding, split_segments(expected_passages[1])[-1].embedding)
