"""Open a file as bytes or text: decompress it, decode it, and enforce the size limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, cast

from understanding.errors import UserError
from understanding.tables.encoding import SAMPLE_BYTES, detect_encoding

MAX_LINE_LENGTH = 16 * 2**20
"""In characters."""
MAX_IN_MEMORY_SIZE = 256 * 2**20
"""After decompression, for the formats that are not streamed: JSON, workbooks, compressed Parquet and documents."""
MAX_COMPRESSION_RATIO = 100
"""A streamed file may decompress to MAX_IN_MEMORY_SIZE plus this many times its size."""
ENCODING_ERROR_MESSAGE = (
    "the line has bytes that are not valid in the file's encoding; "
    "save the file as UTF-8, or set the `encoding` of its source"
)
READ_ERRORS = (UserError, UnicodeError, EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError)
"""The exceptions that reading a corrupt file raises."""

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".zst": zstd.open}
_UNDECODED_BYTE = re.compile("\udcff")
_ERROR_HANDLER = "understanding.mark"
"""Decodes invalid bytes as the unpaired surrogate above. Unlike surrogateescape, it works for UTF-16 too."""
codecs.register_error(_ERROR_HANDLER, lambda error: (_UNDECODED_BYTE.pattern, cast(UnicodeDecodeError, error).end))


def is_compressed(path: PurePath) -> bool:
    """Return whether `path` has the suffix of a supported compression format."""
    return path.suffix.lower() in _DECOMPRESSORS


def get_file_format(path: PurePath) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix: ".csv" for feed.CSV.gz."""
    return Path(path.stem if is_compressed(path) else path.name).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    """Open `path` as a stream of decompressed bytes."""
    if is_compressed(path):
        return _DECOMPRESSORS[path.suffix.lower()](path)
    return path.open("rb")


def open_text(path: Path, encoding: str | None, newline: str | None = None) -> IO[str]:
    """Open `path` as text in `encoding`, which is detected if None. `has_encoding_error` finds undecoded bytes."""
    encoding = encoding or detect_encoding(_read_line_chunks(path))
    return io.TextIOWrapper(open_bytes(path), encoding, _ERROR_HANDLER, newline)


def _read_line_chunks(path: Path) -> Iterator[bytes]:
    """Yield the bytes of `path` in chunks of whole lines. Corrupt data ends them, and is reported when it is read."""
    remaining_size = _get_max_decompressed_size(path)
    with suppress(*READ_ERRORS), open_bytes(path) as stream:
        while remaining_size > 0 and (chunk := stream.read(SAMPLE_BYTES) + stream.readline(MAX_LINE_LENGTH)):
            remaining_size -= len(chunk)
            yield chunk


def _get_max_decompressed_size(path: Path) -> int:
    return MAX_IN_MEMORY_SIZE + MAX_COMPRESSION_RATIO * path.stat().st_size


def has_encoding_error(text: str) -> bool:
    """Return whether `text`, as read from `open_text`, contains bytes that did not decode."""
    return not text.isascii() and bool(_UNDECODED_BYTE.search(text))


def read_into_memory(stream: IO[Any]) -> Any:
    """Return all the bytes or text of `stream`. Raise UserError if there is more than MAX_IN_MEMORY_SIZE."""
    content = stream.read(MAX_IN_MEMORY_SIZE + 1)
    if len(content) > MAX_IN_MEMORY_SIZE:
        raise UserError(f"the file is over {MAX_IN_MEMORY_SIZE >> 20} MB; split it, or use JSON Lines, CSV or Parquet")
    return content


def read_text(path: Path, encoding: str | None = None, *, max_error_count: int = 0) -> str:
    """Return the text of `path`. Raise UserError if over `max_error_count` byte sequences do not decode."""
    with open_text(path, encoding) as stream:
        text = read_into_memory(stream)
    undecoded_byte = _UNDECODED_BYTE.search(text)
    if undecoded_byte and text.count(undecoded_byte[0]) > max_error_count:
        line_number = text.count("\n", 0, undecoded_byte.start()) + 1
        raise UserError(f"line {line_number}: {ENCODING_ERROR_MESSAGE}")
    return text.removeprefix("\ufeff")


def read_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield the 1-based number and the text of each line of `path`, with its own line ending and no byte-order mark."""
    remaining_length = _get_max_decompressed_size(path)
    with open_text(path, encoding, newline="") as stream:
        lines = iter(partial(stream.readline, MAX_LINE_LENGTH), "")
        for line_number, line in enumerate(lines, start=1):
            if len(line) == MAX_LINE_LENGTH:
                raise UserError(f"line {line_number} is over {MAX_LINE_LENGTH:,} characters long")
            remaining_length -= len(line)
            if remaining_length < 0:
                raise UserError(
                    f"the file decompresses to over {MAX_COMPRESSION_RATIO} times its size; send it uncompressed"
                )
            yield line_number, line.lstrip("\ufeff")
