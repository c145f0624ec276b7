"""A tree of bounding boxes, which finds every cell that may hold a point."""

import numpy as np
from scipy.spatial import KDTree

from pdectrl.spaces.elements import Element, element
from pdectrl.spaces.geometry import diameters


class BoxTree:
    """Boxes around the cells, then around pairs of boxes, and so on up to one.

    The nearest centres alone would miss a large or thin cell that lies beside small ones.
    """

    def __init__(self, shape: Element, nodes: np.ndarray) -> None:
        corners = nodes[:, : shape.cell.corners]
        straight = element(shape.cell, 1).tabulate(shape.nodes).T @ corners
        # A quadratic is nowhere more than twice its largest nodal value.
        bulge = 2 * np.abs(nodes - straight).max(axis=1)
        lower, upper = corners.min(axis=1) - bulge, corners.max(axis=1) + bulge
        self.diameters = diameters(shape, nodes)
        # A KD-tree's order keeps neighbours together, most of all in units of a typical cell.
        centres = (lower + upper).T / np.median(upper - lower, axis=1)
        self._order = KDTree(centres, leafsize=2).indices
        # With the lower corner negated, merging boxes is a maximum.
        boxes = np.vstack([-lower, upper, self.diameters])[:, self._order]
        self._levels = [boxes]
        while boxes.shape[1] > 1:
            boxes = np.maximum.reduceat(boxes, np.arange(0, boxes.shape[1], 2), axis=1)
            self._levels.insert(0, boxes)

    def candidates(
        self, points: np.ndarray, relative: float, absolute: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs (point, cell) whose gap may be within `relative` diameters plus `absolute`."""
        signed = np.vstack([-points, points]) - absolute
        rows = np.arange(points.shape[1])
        found = np.zeros_like(rows)
        for boxes in self._levels:
            rows, found = np.repeat(rows, 2), (2 * found[:, None] + np.arange(2)).ravel()
            box = boxes.take(found, axis=1, mode="clip")
            near = (signed.take(rows, axis=1) <= box[:-1] + relative * box[-1]).all(axis=0)
            near &= found < boxes.shape[1]
            rows, found = rows[near], found[near]
        return rows, self._order[found]
