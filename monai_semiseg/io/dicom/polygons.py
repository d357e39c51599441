"""Converting between a boolean plane and closed contours in pixel coordinates, exactly in both directions."""

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np


def fill_contours(contours: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Return the pixels whose centers lie inside an odd number of the ``(N, 2)`` contours.

    The even-odd rule makes a hole of both an inner contour and a keyhole. One scanline pass serves all
    contours; ``skimage.draw.polygon`` tests every pixel against every edge, and takes minutes for a body.
    """
    starts = np.concatenate(contours).round(3)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours]).round(3)
    y_range = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0))
    first_rows, end_rows = np.clip(y_range, 0, shape[1]).astype(int)
    row_counts = end_rows - first_rows
    edges = np.repeat(np.arange(len(starts)), row_counts)
    row_offsets = np.arange(len(edges)) - np.repeat(np.cumsum(row_counts) - row_counts, row_counts)
    y = first_rows[edges] + row_offsets
    (x0, y0), (x1, y1) = starts[edges].T, ends[edges].T
    intersections = (x0 + (y - y0) * (x1 - x0) / (y1 - y0)).round(6)
    x = np.clip(np.ceil(intersections), 0, shape[0]).astype(int)
    crossings = np.zeros((shape[0] + 1, shape[1]), dtype=bool)
    np.logical_xor.at(crossings, (x, y), True)
    return np.logical_xor.accumulate(crossings, axis=0)[:-1]


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Return one contour per connected component of ``mask``, half a pixel outside its pixel centers.

    Each hole is joined to its enclosing contour by a zero-width channel (DICOM's keyhole technique), since
    some readers fill a hole that is a separate contour.
    """
    from skimage.measure import find_contours

    loops = [closed[:-1] - 1 for closed in find_contours(np.pad(mask, 1), 0.5, positive_orientation="high")]
    is_hole = [compute_signed_area(loop) < 0 for loop in loops]
    loop_starts = np.cumsum([0, *map(len, loops)]).tolist()
    points = np.concatenate([np.empty((0, 2)), *loops])
    # All loops form one linked list. Each node is a point; both ends of a channel get a second node.
    point_indices = list(range(len(points)))
    next_nodes = [node for start, end in pairwise(loop_starts) for node in (*range(start + 1, end), start)]
    raster_order = np.lexsort(points.T)
    raster_ranks = np.argsort(raster_order)
    for start, end in compress(pairwise(loop_starts), is_hole):
        # The channel runs from the top of the hole's first pixel to the preceding boundary point in that row.
        # It crosses no contour and no pixel center.
        hole_node = start + int(raster_ranks[start:end].argmin())
        is_in_first_row = points[start:end, 1] == points[hole_node, 1] + 0.5
        outer_node = int(raster_order[raster_ranks[start:end][is_in_first_row].min() - 1])
        point_indices += [hole_node, outer_node]
        next_nodes += [next_nodes[hole_node], next_nodes[outer_node]]
        next_nodes[outer_node], next_nodes[hole_node] = len(point_indices) - 2, len(point_indices) - 1
    contours = []
    for start in compress(loop_starts, np.logical_not(is_hole)):
        nodes = [start]
        while next_nodes[nodes[-1]] != start:
            nodes.append(next_nodes[nodes[-1]])
        contours.append(_remove_collinear_points(points[[point_indices[node] for node in nodes]]))
    return contours


def compute_signed_area(contour: np.ndarray) -> float:
    """Return the area of an ``(N, 2)`` contour by the shoelace formula; its sign gives the orientation."""
    x, y = contour.T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _remove_collinear_points(contour: np.ndarray) -> np.ndarray:
    outgoing_steps = np.roll(contour, -1, axis=0) - contour
    incoming_steps = contour - np.roll(contour, 1, axis=0)
    return contour[(outgoing_steps != incoming_steps).any(axis=1)]
