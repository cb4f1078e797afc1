"""An array whose rows are in a temporary file, so that it takes no memory between reads."""

import mmap
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class FileBackedArray:
    """A matrix that grows by rows, and is indexed as a NumPy array is. Reading is thread-safe."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.shape = (0, 0)
        self._dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)

    def append_rows(self, rows: np.ndarray) -> None:
        """Add `rows` [rows, width] at the end."""
        self._file.write(rows.astype(self._dtype, copy=False).tobytes())
        self._file.flush()
        self.shape = (self.shape[0] + len(rows), rows.shape[1])

    def __getitem__(self, key: Any) -> np.ndarray:
        """Return a copy of the selection. The file is mapped for each read, as a lasting map would become resident."""
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
            return np.frombuffer(buffer, self._dtype).reshape(self.shape)[key].copy()
