"""Writes that leave the old file whole if they fail."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pdectrl.errors import InputError


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"Expected the path of a file, not {path!r:.80}.")
    return Path(os.path.expanduser(path))  # Path's own raises for a name such as ~draft.h5.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new name beside `path`. What is written there takes its place at the end."""
    suffix, path = path.suffix[:16], Path(os.path.realpath(as_path(path)))
    draft = path.with_name(f".{uuid.uuid4().hex}.part{suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot write {path}: {cause}. Check that its folder exists and that the disk has "
            "room. A file that was there is unchanged."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
