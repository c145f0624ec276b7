"""Checks that cells fit together, and finds the sides that make up boundary groups."""

from collections.abc import Mapping

import numpy as np

from pdectrl.errors import MeshError
from pdectrl.spaces import topology
from pdectrl.spaces.elements import Element
from pdectrl.spaces.geometry import orientations, spell

Group = str | int


def connect(
    shape: Element,
    points: np.ndarray,
    cell_nodes: np.ndarray,
    subdomains: Mapping[Group, np.ndarray],
    facets: Mapping[Group, np.ndarray],
) -> tuple[np.ndarray, dict[Group, np.ndarray]]:
    """The outer sides, and one side for each facet of each group, given by its vertices [k, n].

    A group is left out if some of its facets belong to no cell.
    """
    cell = shape.cell
    senses = topology.side_senses(cell, orientations(shape, points[:, cell_nodes]))
    vertices = topology.side_vertices(cell, cell_nodes)
    starts = np.cumsum([len(senses), *(group.shape[1] for group in facets.values())])
    everything = topology.number_sets(np.hstack([vertices, *facets.values()]))
    numbers, *wanted = np.split(everything, starts[:-1])

    # The two cells at a facet must lie on opposite sides of it, whichever way each is numbered.
    count = np.bincount(numbers, minlength=everything.max() + 1)
    balance = np.bincount(numbers, senses * topology.turns(vertices), minlength=len(count))
    folded = np.flatnonzero(((count > 2) | (np.abs(balance) > 1))[numbers])
    if folded.size:
        raise MeshError(
            "The mesh is tangled: inverted cells overlap their neighbours near "
            f"{spell(points[:, vertices[:, folded[0]]].mean(axis=1))}. Mesh the domain again; "
            "in Gmsh, check that no two surfaces or volumes overlap."
        )

    order = np.argsort(numbers, kind="stable")
    ends = np.cumsum(count)
    # Numbers decide ties, since the order in a file changes with its format.
    ranked = sorted(subdomains, key=lambda key: key if isinstance(key, int) else np.inf)
    membership = topology.membership([subdomains[key] for key in ranked], cell_nodes.shape[1])
    sides = {}
    for key, found in zip(facets, map(np.unique, wanted), strict=True):
        if not count[found].all():
            continue
        pairs = order[np.array([ends[found] - count[found], ends[found] - 1])]
        choice = np.zeros(len(found), dtype=int)
        if (interior := count[found] == 2).any():
            cells = pairs[:, interior] // len(cell.facets)
            choice[interior] = topology.sides_by_subdomain(cells, membership)
        if (loose := pairs[0, choice < 0]).size:
            guided = topology.sides_by_continuity(points, vertices[:, loose], senses[loose])
            choice[choice < 0] = guided
        sides[key] = np.sort(np.where(choice, pairs[1], pairs[0]))
    return np.flatnonzero(count[numbers] == 1), sides
