"""Writes an HDF5 file atomically."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from pdectrl.atomic import replacing


class _Patient(io.FileIO):
    """Keeps an error for later. HDF5 crashes the process if a write fails, as on a full disk."""

    error: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except BaseException as error:
            self.error = error
        return len(whole)

    def truncate(self, size: Any = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = self.error or error
        return size


@contextmanager
def writing(path: Path) -> Iterator[h5py.File]:
    with replacing(path) as draft, _Patient(draft, "x+") as raw:
        with h5py.File(raw, "w") as file:
            yield file
        if raw.error:
            raise raw.error
