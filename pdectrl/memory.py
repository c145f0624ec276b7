"""How much memory is left, so that work is planned to fit or is refused before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pdectrl.errors import SizeError

# Work on fewer numbers than this is never worth a look at the memory.
SMALL = 2**23


def room() -> float:
    """How many more float64 numbers fit, within the machine's, a container's and ulimit's caps."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with suppress(OSError, ValueError):
            free.append(int(Path("/sys/fs/cgroup", limit).read_text()) - used.rss)
    with suppress(AttributeError):  # Only Linux and FreeBSD have it.
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            free.append(cap - used.vms)
    return min(free) / 8


def require_memory(numbers: float, what: str, remedy: str = "Use a coarser mesh") -> None:
    if numbers > SMALL and numbers > (left := room()):
        raise SizeError(
            f"{what} needs about {8e-9 * numbers:,.1f} GB of memory, and {8e-9 * left:,.1f} GB "
            f"are free. {remedy}."
        )


@contextmanager
def within_memory(remedy: str) -> Iterator[None]:
    """For where an estimate was too low, and a cap on memory stops an allocation."""
    try:
        yield
    except MemoryError as error:
        raise SizeError(f"The memory ran out. {error}. {remedy}.") from None
