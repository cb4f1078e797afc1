"""Select the bytes of a file that reveal its encoding, and pass them to chardet."""

import codecs
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import chardet

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5hkscs", "cp1252")
SUBTITLE_ENCODINGS = (*ENCODINGS, "cp949", "cp932", "cp1251")
"""With those of Korean, Japanese and Russian. A table may have too few non-ASCII words to tell so many apart."""
SAMPLE_BYTES = 2**18

_BYTE_ORDER_MARK = re.compile(b"|".join([codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE]))
_UTF16_PREFIX_BYTES = 1024
"""UTF-16 with no byte-order mark has a NUL among this many bytes."""
_SEPARATORS = bytes([*range(0x30), *range(0x3A, 0x40)])
"""Whitespace and punctuation, which are never part of a multi-byte character."""
_SEPARATORS_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_MIN_VALID_SHARES = {"utf-8": 0.5, "gb18030": 0.8}
"""If this share of the sample is valid in the encoding, the rest is from corrupt rows. Big5 is valid GB18030."""
_ASCII_BYTES = bytes(range(0x80))


def detect_encoding(chunks: Iterable[bytes], encodings: Sequence[str] = ENCODINGS) -> str:
    """Return the one of `encodings` that best fits a file, given as `chunks` of whole lines."""
    detection = chardet.detect(
        _select_sample(chunks), max_bytes=SAMPLE_BYTES, include_encodings=encodings, no_match_encoding="utf-8"
    )
    return detection["encoding"] or "utf-8"


def _select_sample(chunks: Iterable[bytes]) -> bytes:
    """Return the byte-order mark, or else the first non-ASCII words, which the ASCII text would outweigh."""
    words: list[bytes] = []
    sample_size = 0
    for index, chunk in enumerate(chunks):
        if index == 0 and (byte_order_mark := _BYTE_ORDER_MARK.match(chunk)):
            return byte_order_mark[0]
        if index == 0 and b"\0" in chunk[:_UTF16_PREFIX_BYTES]:
            return chunk
        if chunk.isascii():
            continue
        lines = b" ".join(line for line in chunk.splitlines() if not line.isascii())
        chunk_words = [word for word in lines.translate(_SEPARATORS_TO_SPACES).split() if not word.isascii()]
        words += chunk_words
        sample_size += sum(map(len, chunk_words))
        if sample_size >= SAMPLE_BYTES:
            break
    return _remove_corrupt_words(words)


def _remove_corrupt_words(words: list[bytes]) -> bytes:
    """Join `words` without the corrupt ones, because chardet excludes an encoding for a single invalid byte."""
    sample = b" ".join(words)
    for encoding, min_share in _MIN_VALID_SHARES.items():
        valid_sample = b" ".join(word for word in words if _is_decodable(word, encoding))
        if _count_non_ascii_bytes(valid_sample) >= min_share * _count_non_ascii_bytes(sample):
            return valid_sample + b"\n"
    return sample + b"\n"


def _is_decodable(word: bytes, encoding: str) -> bool:
    with suppress(UnicodeDecodeError):
        return bool(word.decode(encoding))
    return False


def _count_non_ascii_bytes(sample: bytes) -> int:
    return len(sample.translate(None, _ASCII_BYTES))
