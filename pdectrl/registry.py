"""The gallery's names and Gymnasium ids. It imports nothing heavy."""

from importlib import resources
from pathlib import Path

import gymnasium


def gallery_files() -> dict[str, Path]:
    """The file of each problem that comes with the package, by name."""
    folder = Path(str(resources.files("pdectrl.problems")))
    return {path.stem: path for path in sorted(folder.glob("[a-z]*.py"))}


def env_id(name: str) -> str:
    return f"pdectrl/{name}-v0"


def register_gallery() -> None:
    """Give each gallery problem a Gymnasium id."""
    for name in gallery_files():
        if env_id(name) not in gymnasium.registry:
            gymnasium.register(
                env_id(name),
                entry_point="pdectrl.envs.make:gallery_env",
                vector_entry_point="pdectrl.envs.make:gallery_vec_env",
                kwargs={"source": name},
            )
