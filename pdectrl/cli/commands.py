"""What each command does. Heavy imports wait until one needs them."""

import argparse
import ast
import os
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

import pdectrl as pc
from pdectrl.atomic import as_path, replacing
from pdectrl.errors import InputError, PdectrlError
from pdectrl.registry import env_id, gallery_files

Answer = tuple[dict[str, Any], str]  # for --json, and for people
SAVED, EXPORTED = (".h5", ".hdf5"), (".xdmf", ".csv")
PICTURES, FILMS = (".png", ".pdf", ".svg"), (".gif", ".mp4")


def output(text: str, suffixes: tuple[str, ...] = ()) -> Path:
    """Checked while parsing, so that no long work is lost to a slip."""
    path = as_path(text)
    if suffixes and path.suffix not in suffixes:
        raise InputError(f"Cannot write {path}: end its name in one of {', '.join(suffixes)}.")
    if path.suffix == ".mp4" and not shutil.which("ffmpeg"):
        raise InputError(f"Cannot write {path} without FFmpeg. Install it, or write a .gif.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: name a file in a writable folder that exists.")
    return path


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
    if path.suffix in PICTURES + FILMS:
        import matplotlib.pyplot as plt
        import numpy as np

        plt.switch_backend("agg")
        with replacing(path) as draft:
            if path.suffix in PICTURES:
                np.ravel(pc.plot(thing))[0].figure.savefig(draft, dpi=150)
            else:
                pc.animate(thing).save(draft)
        plt.close()
    elif path.suffix in EXPORTED:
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


def list_(args: argparse.Namespace) -> Answer:
    """List the gallery's problems."""
    problems = {}
    for name, path in gallery_files().items():
        about = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or name
        problems[name] = {"id": env_id(name), "summary": about.splitlines()[0]}
    return problems, "\n".join(f"{name:22}{p['summary']}" for name, p in problems.items())


def solve(args: argparse.Namespace) -> Answer:
    """Find the optimal controls."""
    problem, params = _problem(args, "Solving")
    limits = {"tolerance": args.tolerance, "max_iterations": args.max_iterations}
    best = pc.solve(problem, args.method, params, _saved(args.guess), **limits)
    facts = {name: getattr(best, name) for name in ("cost", "violations", "method", "iterations")}
    return _answer(best, args.output, **facts)


def simulate(args: argparse.Namespace) -> Answer:
    """Run a problem under saved controls, a saved policy or no control."""
    problem, params = _problem(args, "Simulating")
    held = {c.name: params.pop(c.name) for c in problem.controls if c.name in params}
    if held and args.controls:
        raise InputError("--set holds a control constant, so it cannot go with --controls.")
    result = pc.simulate(problem, held or _saved(args.controls), params, args.seed)
    return _answer(result, args.output, cost=result.cost, violations=result.violations)


def train(args: argparse.Namespace) -> Answer:
    """Train a policy and save it, by default as PROBLEM-ALGORITHM.npz."""
    paths = args.output or [output(f"{Path(args.source).stem}-{args.algorithm}.npz")]
    options = {name: getattr(args, name) for name in ("steps", "seed", "history", "checkpoint")}
    for name in dict(args.option).keys() & {"problem", "algorithm", "start", *options}:
        raise InputError(f"{name!r} is not the learner's, so --option cannot set it. See --help.")
    options |= {"start": _saved(args.start), **dict(args.option)}
    policy = pc.train(_family(args, "Training on"), args.algorithm, **options)
    seconds = round(policy.training_seconds, 1)
    data, text = _answer(policy, paths, algorithm=policy.algorithm, seconds=seconds)
    return data | {"curve": policy.curve}, text


def compare(args: argparse.Namespace) -> Answer:
    """Show how far saved policies are from optimal."""
    policies = {path: _saved(path) for path in args.policies}
    problem = _family(args, "Comparing on")
    report = pc.compare(problem, policies, args.instances, args.seed, not args.no_optimum)
    facts = ("gap", "interval", "costs", "violations", "training_seconds", "acting_seconds")
    scores = {name: {k: getattr(score, k) for k in facts} for name, score in report.items()}
    return {"policies": scores, "optimal": report.optimal, "notes": report.notes}, str(report)


def plot(args: argparse.Namespace) -> Answer:
    """Draw a result, a policy, a mesh, or a problem with no control, by default to NAME.png."""
    source = Path(args.source)
    paths = args.output or [output(f"{source.stem}.png")]
    if source.suffix in ("", ".py"):
        problem, params = _problem(args, "Simulating")
        return _answer(pc.simulate(problem, None, params, 0), paths)
    if args.set:
        raise InputError(f"--set applies to a problem, and {source} is not one. Leave it out.")
    saved = source.suffix in (*SAVED, ".npz")
    return _answer(_saved(args.source) if saved else pc.read_mesh(source), paths)


def mesh(args: argparse.Namespace) -> Answer:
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
