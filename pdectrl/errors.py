"""The errors that the package raises on purpose. Each message names a cause and a remedy."""

from typing import Any


class PdectrlError(Exception):
    """The base of every error that the package raises on purpose."""


class DeclarationError(PdectrlError):
    """A space, symbol, expression or problem is malformed."""


class MeshError(PdectrlError):
    """A mesh or its file is unusable, or lacks a group or a point that was asked for."""


class InputError(PdectrlError):
    """An instance, a control, an action or an option does not fit the problem."""


class SizeError(InputError):
    """The work would not fit in memory."""


class StepError(PdectrlError):
    """A time step has no solution that Newton's method can find."""


class RunError(PdectrlError):
    """One of many runs failed, or its worker was lost."""


class ConvergenceError(PdectrlError):
    """An optimizer stopped short of the optimum. `result` is its last iterate."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def carrying(interrupt: KeyboardInterrupt, result: Any) -> KeyboardInterrupt:
    """Ctrl-C still stops the program, but the work so far is not lost."""
    interrupt.result = result  # type: ignore[attr-defined]
    interrupt.add_note("The last iterate is this exception's `.result`.")
    return interrupt
