"""What an instance leaves in a list of results if it fails, so that the others are not lost."""

from typing import Any

from pdectrl.errors import StepError
from pdectrl.model.instances import is_list


class Failure:
    """It is false, and raises StepError wherever it is used."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __bool__(self) -> bool:
        return False

    def __getitem__(self, key: Any) -> Any:
        raise StepError(self.reason)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else StepError(self.reason)

    def __repr__(self) -> str:
        return f"Failure({self.reason!r})"


def answer(results: list, params: Any) -> Any:
    """A list for a list of instances, else the one result. Raises if all of them failed."""
    if not any(results):
        raise StepError(results[0].reason)
    return results if is_list(params) else results[0]
