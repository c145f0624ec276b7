"""Progress of long work, shown on a terminal and nowhere else."""

from tqdm import tqdm


def progress(label: str, total: int | None = None, unit: str = "it") -> tqdm:
    return tqdm(desc=label, total=total, unit=unit, disable=None, delay=1.0, leave=False)
