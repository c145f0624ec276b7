"""The command line: arguments and output. Heavy imports wait until a command needs them."""

import argparse
import ast
import json
import os
import re
import shutil
import sys
import traceback
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import pdectrl as pc
from pdectrl.atomic import replacing
from pdectrl.errors import ConvergenceError, InputError, PdectrlError, StepError
from pdectrl.registry import env_id, gallery_files

Answer = tuple[dict[str, Any], str]  # for --json, and for people
_SAVED, _EXPORTED = (".h5", ".hdf5"), (".xdmf", ".csv")
_PICTURES, _FILMS = (".png", ".pdf", ".svg"), (".gif", ".mp4")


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
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    problem, written = "a gallery name or a Python file", _SAVED + _EXPORTED + _PICTURES + _FILMS

    def command(run: Any, source: str = "", suffixes: tuple[str, ...] = ()) -> Any:
        name, about = run.__name__[1:], run.__doc__
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("--json", action="store_true", help="print one JSON document")
        if source:
            add("source", help=source)
        if problem in source:
            about = "an argument of the file's problem(), or a value in the instance, as JSON"
            add("--set", **pairs, help=about)
        if suffixes:
            listed: dict = {"action": "append", "default": [], "metavar": "FILE"}
            about = f"write a file: {' '.join(suffixes)}"
            add("-o", "--output", type=lambda text: _output(text, suffixes), **listed, help=about)
        return add

    pairs: dict = {"type": _pair, "action": "append", "default": [], "metavar": "NAME=VALUE"}
    command(_list)
    add = command(_solve, problem, written)
    add("--method", default="auto", help="auto (the default), direct, adjoint, riccati or hum")
    add("--guess", metavar="FILE", help="a saved result or policy to start from")
    add("--tolerance", type=float, help="relative, on the cost")
    add("--max-iterations", type=int, default=1000, help="by default 1000")
    add = command(_simulate, problem, written)
    add("--controls", metavar="FILE", help="a saved result or policy; by default no control")
    add("--seed", type=int, default=0, help="of the noise; by default 0")
    add = command(_train, problem, (".npz",))
    add("--algorithm", default="apg", help="apg (the default), ppo, sac, imitation or q_learning")
    add("--steps", type=float, help="of the environment; by default until it stops improving")
    add("--seed", type=int, default=0, help="by default 0")
    add("--start", metavar="FILE", help="a saved policy to go on from")
    add("--history", type=int, default=1, help="how many observations the policy remembers")
    add("--checkpoint", type=_output, metavar="FILE", help="save here on the way, and resume")
    add("--option", **pairs, help="an option of the learner, as JSON")
    add = command(_compare, problem)
    add("policies", nargs="+", help="saved policies or results, or `none` for no control")
    add("--instances", type=int, default=32, help="how many to draw; by default 32")
    add("--seed", type=int, default=0, help="by default 0")
    add("--no-optimum", action="store_true", help="skip the solves")
    command(_plot, f"a result (.h5), a policy (.npz), a mesh file, {problem}", _PICTURES + _FILMS)
    command(_mesh, "a mesh file")
    return parser


def _pair(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value):
            return name, float(value)
        # A word needs no quotes, but Python's False must not pass as a text, which is true.
        if re.fullmatch(r"(?i)(?!(true|false|none|inf|nan)$)[a-z_/][\w./-]*", value):
            return name, value
    raise InputError(
        f"Cannot read {text!r}. Write NAME=VALUE with a word or JSON as the value, such as 0.5, "
        "[1,2], true, null or Infinity."
    )


def _output(text: str, suffixes: tuple[str, ...] = ()) -> Path:
    """Checked while parsing, so that no long work is lost to a slip."""
    path = Path(text).expanduser()
    if suffixes and path.suffix not in suffixes:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(suffixes)}.")
    if path.suffix == ".mp4" and not shutil.which("ffmpeg"):
        raise InputError(f"Cannot write {path} without FFmpeg. Install it, or write a .gif.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: name a file in a writable folder that exists.")
    return path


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
    folder = gallery_files().get(source, Path(source)).expanduser().resolve().parent
    places = [place for place in places if Path(place[0]).parent == folder]
    if places and (source.endswith(".py") or not ours):
        failure["file"], failure["line"] = places[-1]
    elif not ours:
        traceback.print_exception(error)
        return 1, failure
    return {ConvergenceError: 3, StepError: 4}.get(type(error), 2), failure


def _problem(args: argparse.Namespace, doing: str) -> tuple[Any, dict[str, Any]]:
    print(f"{doing} {args.source} ...", file=sys.stderr)
    from pdectrl.loader import load_with_params

    return load_with_params(args.source, dict(args.set))


def _family(args: argparse.Namespace, doing: str) -> Any:
    from pdectrl.loader import pinned

    return pinned(*_problem(args, doing))


def _saved(path: str | None) -> Any:
    if path is None or path == "none":
        return None
    is_policy = path.endswith(".npz") or zipfile.is_zipfile(path)
    return pc.load_policy(path) if is_policy else pc.load(path)


def _write(thing: Any, path: Path) -> None:
    if path.suffix in _PICTURES + _FILMS:
        import matplotlib.pyplot as plt
        import numpy as np

        plt.switch_backend("agg")
        with replacing(path) as draft:
            if path.suffix in _PICTURES:
                np.ravel(pc.plot(thing))[0].figure.savefig(draft, dpi=150)
            else:
                pc.animate(thing).save(draft)
        plt.close()
    elif path.suffix in _EXPORTED:
        thing.export(path)
    else:
        thing.save(path)


def _answer(thing: Any, paths: list[Path], **facts: Any) -> Answer:
    refused = []
    for path in paths:
        try:
            _write(thing, path)
        except PdectrlError as error:  # One file that does not suit must not cost the others.
            refused.append(f"{path} was not written. {error}")
    if refused:
        raise InputError(" ".join([*refused, *(f"{k}: {v}." for k, v in facts.items() if v != {})]))
    lines = [f"{name}: {value}" for name, value in facts.items() if value != {}]
    lines += [f"wrote {path}" for path in paths]
    return facts | {"files": list(map(str, paths))}, "\n".join(lines)


def _list(args: argparse.Namespace) -> Answer:
    """List the gallery's problems."""
    problems = {}
    for name, path in gallery_files().items():
        about = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or name
        problems[name] = {"id": env_id(name), "summary": about.splitlines()[0]}
    return problems, "\n".join(f"{name:22}{p['summary']}" for name, p in problems.items())


def _solve(args: argparse.Namespace) -> Answer:
    """Find the optimal controls."""
    problem, params = _problem(args, "Solving")
    limits = {"tolerance": args.tolerance, "max_iterations": args.max_iterations}
    best = pc.solve(problem, args.method, params, _saved(args.guess), **limits)
    facts = {name: getattr(best, name) for name in ("cost", "violations", "method", "iterations")}
    return _answer(best, args.output, **facts)


def _simulate(args: argparse.Namespace) -> Answer:
    """Run a problem under saved controls, a saved policy or no control."""
    problem, params = _problem(args, "Simulating")
    held = {c.name: params.pop(c.name) for c in problem.controls if c.name in params}
    if held and args.controls:
        raise InputError("--set holds a control constant, so it cannot go with --controls.")
    result = pc.simulate(problem, held or _saved(args.controls), params, args.seed)
    return _answer(result, args.output, cost=result.cost, violations=result.violations)


def _train(args: argparse.Namespace) -> Answer:
    """Train a policy and save it, by default as PROBLEM-ALGORITHM.npz."""
    paths = args.output or [_output(f"{Path(args.source).stem}-{args.algorithm}.npz")]
    options = {name: getattr(args, name) for name in ("steps", "seed", "history", "checkpoint")}
    for name in dict(args.option).keys() & {"problem", "algorithm", "start", *options}:
        raise InputError(f"{name!r} is not the learner's, so --option cannot set it. See --help.")
    options |= {"start": _saved(args.start), **dict(args.option)}
    policy = pc.train(_family(args, "Training on"), args.algorithm, **options)
    seconds = round(policy.training_seconds, 1)
    data, text = _answer(policy, paths, algorithm=policy.algorithm, seconds=seconds)
    return data | {"curve": policy.curve}, text


def _compare(args: argparse.Namespace) -> Answer:
    """Show how far saved policies are from optimal."""
    policies = {path: _saved(path) for path in args.policies}
    problem = _family(args, "Comparing on")
    report = pc.compare(problem, policies, args.instances, args.seed, not args.no_optimum)
    facts = ("gap", "interval", "costs", "violations", "training_seconds", "acting_seconds")
    scores = {name: {k: getattr(score, k) for k in facts} for name, score in report.items()}
    return {"policies": scores, "optimal": report.optimal, "notes": report.notes}, str(report)


def _plot(args: argparse.Namespace) -> Answer:
    """Draw a result, a policy, a mesh, or a problem with no control, by default to NAME.png."""
    source = Path(args.source)
    paths = args.output or [_output(f"{source.stem}.png")]
    if source.suffix in ("", ".py"):
        problem, params = _problem(args, "Simulating")
        return _answer(pc.simulate(problem, None, params, 0), paths)
    if args.set:
        raise InputError(f"--set applies to a problem, and {source} is not one. Leave it out.")
    saved = source.suffix in (*_SAVED, ".npz")
    return _answer(_saved(args.source) if saved else pc.read_mesh(source), paths)


def _mesh(args: argparse.Namespace) -> Answer:
    """Show a mesh file's size and groups."""
    mesh = pc.read_mesh(args.source)
    cell, nodes = mesh.cell.name.lower(), mesh.points.shape[1]
    lower, upper = mesh.points.min(axis=1).tolist(), mesh.points.max(axis=1).tolist()
    data = {"cell": cell, "order": mesh.order, "cells": mesh.ncells, "nodes": nodes}
    data |= {"lower": lower, "upper": upper}
    lines = [f"{mesh.ncells} {cell} cells of order {mesh.order}, {nodes} nodes, {lower} to {upper}"]
    kinds = (
        ("subdomains", "dx", "cells", mesh.subdomains),
        ("boundaries", "ds", "facets", mesh.sides),
    )
    for kind, measure, unit, groups in kinds:
        data[kind] = [{"name": name, unit: len(members)} for name, members in groups.items()]
        lines += [f"{f'{measure}({k!r})':30} {len(v):8} {unit}" for k, v in groups.items()]
    return data | {"hint": mesh.hint}, "\n".join([*lines, mesh.hint]).strip()
