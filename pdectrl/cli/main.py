"""Arguments, output and exit codes."""

import argparse
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from pdectrl.atomic import as_path
from pdectrl.cli import commands
from pdectrl.cli.commands import EXPORTED, FILMS, PICTURES, SAVED, output
from pdectrl.errors import ConvergenceError, InputError, PdectrlError, StepError
from pdectrl.registry import gallery_files


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    args, code = argparse.Namespace(source=""), 0
    try:
        args = _parser().parse_args(words)
        with _aside() as warned:
            data, text = args.run(args)
        # Training answers Ctrl-C with a warning and its best policy, which is saved by now.
        code = 130 * any("was interrupted" in warning for warning in warned)
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if isinstance(error, SystemExit) and "run" not in args:
            return 0  # after --help
        code, failure = _failure(error, getattr(args, "source", ""))
        place = "{file}, line {line}: ".format(**failure) if "file" in failure else ""
        print(f"pdectrl: {place}{failure['message']}", file=sys.stderr)
        data, text = {"error": failure}, ""
    if "--json" in words:
        # Strict JSON has no NaN or infinity, so a second pass turns them into null.
        loose = json.dumps(data, default=lambda array: array.tolist())
        text = json.dumps(json.loads(loose, parse_constant=lambda _: None))
    try:
        print(text, end="\n" * bool(text), flush=True)
    except BrokenPipeError:  # The reader has left, as `head` does. Python would flush again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return code


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parser() -> _Parser:
    parser = _Parser("pdectrl", description="Optimal control of PDEs.")
    listed = parser.add_subparsers(required=True, metavar="COMMAND")
    problem, written = "a gallery name or a Python file", SAVED + EXPORTED + PICTURES + FILMS

    def command(run: Any, source: str = "", suffixes: tuple[str, ...] = ()) -> Any:
        name, about = run.__name__.rstrip("_"), run.__doc__
        sub = listed.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("--json", action="store_true", help="print one JSON document")
        if source:
            add("source", help=source)
        if problem in source:
            about = "an argument of the file's problem(), or a value in the instance, as JSON"
            add("--set", **pairs, help=about)
        if suffixes:
            many: dict = {"action": "append", "default": [], "metavar": "FILE"}
            about = f"write a file: {' '.join(suffixes)}"
            add("-o", "--output", type=lambda text: output(text, suffixes), **many, help=about)
        return add

    pairs: dict = {"type": _pair, "action": "append", "default": [], "metavar": "NAME=VALUE"}
    command(commands.list_)
    add = command(commands.solve, problem, written)
    add("--method", default="auto", help="auto (the default), direct, adjoint, riccati or hum")
    add("--guess", metavar="FILE", help="a saved result or policy to start from")
    add("--tolerance", type=float, help="relative, on the cost")
    add("--max-iterations", type=int, default=1000, help="by default 1000")
    add = command(commands.simulate, problem, written)
    add("--controls", metavar="FILE", help="a saved result or policy; by default no control")
    add("--seed", type=int, default=0, help="of the noise; by default 0")
    add = command(commands.train, problem, (".npz",))
    add("--algorithm", default="apg", help="apg (the default), ppo, sac, imitation or q_learning")
    add("--steps", type=float, help="of the environment; by default until it stops improving")
    add("--seed", type=int, default=0, help="by default 0")
    add("--start", metavar="FILE", help="a saved policy to go on from")
    add("--history", type=int, default=1, help="how many observations the policy remembers")
    add("--checkpoint", type=output, metavar="FILE", help="save here on the way, and resume")
    add("--option", **pairs, help="an option of the learner, as JSON")
    add = command(commands.compare, problem)
    add("policies", nargs="+", help="saved policies or results, or `none` for no control")
    add("--instances", type=int, default=32, help="how many to draw; by default 32")
    add("--seed", type=int, default=0, help="by default 0")
    add("--no-optimum", action="store_true", help="skip the solves")
    command(
        commands.plot, f"a result (.h5), a policy (.npz), a mesh file, {problem}", PICTURES + FILMS
    )
    command(commands.mesh, "a mesh file")
    return parser


def _pair(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value):
            return name, float(value)
        # A word needs no quotes, but Python's False must not pass as a text, which is true.
        if re.fullmatch(r"(?i)(?!(true|false|none|inf|nan)$)(?=.*[a-z])[\w./~][\w./:\\-]*", value):
            return name, value
    raise InputError(
        f"Cannot read {text!r}. Write NAME=VALUE with a word or JSON as the value, such as 0.5, "
        "[1,2], true, null or Infinity."
    )


@contextmanager
def _aside() -> Iterator[list[str]]:
    """Sends all that is printed, by child processes too, to stderr. Lists the warnings."""
    warned: list[str] = []

    def show(message: Any, *_: Any, **__: Any) -> None:
        warned.append(str(message))
        print(f"warning: {message}", file=sys.stderr)

    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.filterwarnings("always", ".*was interrupted")
            warnings.showwarning = show
            yield warned
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _failure(error: BaseException, source: str) -> tuple[int, dict[str, Any]]:
    kind, ours = type(error).__name__, isinstance(error, PdectrlError)
    if isinstance(error, KeyboardInterrupt):
        return 130, {"type": kind, "message": "Interrupted."}
    failure: dict[str, Any] = {"type": kind, "message": str(error) if ours else f"{kind}: {error}"}
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    folder = gallery_files().get(source, as_path(source)).resolve().parent
    places = [place for place in places if Path(place[0]).parent == folder]
    if places and (source.endswith(".py") or not ours):
        failure["file"], failure["line"] = places[-1]
    elif not ours:
        traceback.print_exception(error)
        return 1, failure
    if isinstance(error, ConvergenceError):
        return 3, failure
    return 4 if isinstance(error, StepError) else 2, failure
