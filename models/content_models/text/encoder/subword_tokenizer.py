"""Load an encoder's subword tokenizer in milliseconds, whatever the size of its vocabulary.

`tokenizers` takes over a second and 300 MB to build the trie of a multilingual Unigram model. A piece that is not a
substring of a text cannot be in its segmentation, so each call builds a model of only the pieces that occur.
"""

import json
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import Unigram

from content_models.pretrained import TOKENIZER_FILE
from content_models.runtime.cache import cache_loader, get_or_create_directory

type TokenizedText = tuple[np.ndarray, np.ndarray]
"""The token ids [tokens], and the start and end character of each token [tokens, 2]."""

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""The base of the polynomial hash of a string's code points, modulo 2**64."""
_PIECES_FILE = "pieces.npy"
_PIECE_TABLE_FILE = "piece_table.npz"


class SubwordTokenizer:
    """The tokenizer in `directory`, with no padding and no truncation. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.special_ids: list[int] = self._tokenizer.encode("").ids
        """The tokens that enclose a sequence. The last one follows it."""

    def tokenize_texts(self, texts: Sequence[str]) -> list[TokenizedText]:
        """Tokenize each of `texts`, without `special_ids`."""
        encodings = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
        return [
            (np.array(encoding.ids, np.int64), np.array(encoding.offsets, np.int64).reshape(-1, 2))
            for encoding in encodings
        ]


class LazyUnigramTokenizer(SubwordTokenizer):
    """Gives the tokens of a whole Unigram model, from the files that `_split_tokenizer` writes."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock = threading.Lock()
        self._minimal_model = self._tokenizer.model
        self._pieces = np.asarray(np.load(directory / _PIECES_FILE, mmap_mode="r"))
        with np.load(directory / _PIECE_TABLE_FILE) as table:
            self._scores = table["scores"]
            self._fixed_ids = table["fixed_ids"]
            self._sorted_hashes = table["sorted_hashes"]
            self._ids_in_hash_order = table["ids_in_hash_order"]
        self._max_piece_length = self._pieces.itemsize // np.dtype("U1").itemsize

    def tokenize_texts(self, texts: Sequence[str]) -> list[TokenizedText]:
        with self._lock:
            # Unigram returns an unknown token with its text, so these tokens spell the normalised texts.
            self._tokenizer.model = self._minimal_model
            encodings = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
            normalised_text = "".join(token for encoding in encodings for token in encoding.tokens)
            piece_ids = np.concatenate([self._fixed_ids, self._find_piece_ids(normalised_text)])
            vocabulary = zip(self._pieces[piece_ids].tolist(), self._scores[piece_ids].tolist(), strict=True)
            self._tokenizer.model = Unigram(list(vocabulary), unk_id=0)
            return [(piece_ids[indices], offsets) for indices, offsets in super().tokenize_texts(texts)]

    def _find_piece_ids(self, text: str) -> np.ndarray:
        """Return the ids of the pieces that are substrings of `text`."""
        code_points = np.frombuffer(text.encode("utf-32-le"), "<u4")
        hashes = np.zeros(len(code_points), np.uint64)
        matched_ids = []
        for offset in range(self._max_piece_length):
            last_code_points = code_points[offset:]
            hashes = hashes[: len(last_code_points)] * _HASH_MULTIPLIER + last_code_points
            sorted_hashes = np.sort(hashes)  # sorted keys make the search several times as fast
            positions = self._sorted_hashes.searchsorted(sorted_hashes, side="right") - 1
            matched_ids.append(self._ids_in_hash_order[positions[self._sorted_hashes[positions] == sorted_hashes]])
        return np.unique(np.concatenate(matched_ids))


def _hash_pieces(pieces: np.ndarray) -> np.ndarray:
    """Return the hash of each string in `pieces`, as `LazyUnigramTokenizer` computes it for a substring."""
    hashes = np.zeros(len(pieces), np.uint64)
    for code_points in pieces.view("<u4").reshape(len(pieces), -1).T:
        hashes = np.where(code_points, hashes * _HASH_MULTIPLIER + code_points, hashes)
    return hashes


def _split_tokenizer(path: Path, output_directory: Path) -> None:
    """Copy the tokenizer at `path` to `output_directory`, with a Unigram model's vocabulary moved to arrays."""
    definition = json.loads(path.read_bytes())
    model = definition["model"]
    added_ids = [token["id"] for token in definition["added_tokens"]]
    is_plain_unigram = model["type"] == "Unigram" and model["unk_id"] is not None and not model["byte_fallback"]
    if is_plain_unigram and max(added_ids, default=0) < len(model["vocab"]):
        pieces, scores = map(np.array, zip(*model["vocab"], strict=True))
        # Every model starts with these pieces. The score of an unknown token depends on the minimum score.
        fixed_ids = list(dict.fromkeys([model["unk_id"], *added_ids, int(scores.argmin())]))
        hashes = _hash_pieces(pieces)
        ids_in_hash_order = np.argsort(hashes, stable=True)
        ids_in_hash_order = ids_in_hash_order[~np.isin(ids_in_hash_order, fixed_ids)]
        np.save(output_directory / _PIECES_FILE, pieces)
        np.savez(
            output_directory / _PIECE_TABLE_FILE,
            scores=scores,
            fixed_ids=fixed_ids,
            sorted_hashes=hashes[ids_in_hash_order],
            ids_in_hash_order=ids_in_hash_order,
        )
        model |= {"vocab": [model["vocab"][piece_id] for piece_id in fixed_ids], "unk_id": 0}
        for token in definition["added_tokens"]:
            token["id"] = fixed_ids.index(token["id"])
    (output_directory / TOKENIZER_FILE).write_text(json.dumps(definition), encoding="utf-8")


@cache_loader
def load_subword_tokenizer(path: Path) -> SubwordTokenizer:
    """Return the process's one instance of the `tokenizers` file at `path`, whose content must never change."""
    directory = get_or_create_directory(f"split tokenizer {path}", lambda output: _split_tokenizer(path, output))
    has_piece_table = (directory / _PIECE_TABLE_FILE).exists()
    return LazyUnigramTokenizer(directory) if has_piece_table else SubwordTokenizer(directory)
