"""Optimal control of PDEs: one weak form gives the optimum, an environment and trained policies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdectrl.registry import register_gallery

if TYPE_CHECKING:
    from pdectrl.api import *  # noqa: F403

register_gallery()


def __getattr__(name: str) -> Any:
    """The first public name that is used loads the package, so the command line starts at once."""
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'pdectrl' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module("pdectrl.api"), name))


def __dir__() -> list[str]:
    return __getattr__("__all__")
