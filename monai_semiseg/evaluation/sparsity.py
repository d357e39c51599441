"""Detection of references that are too sparsely annotated to measure a whole structure."""

import numpy as np

MAX_IGNORED_FRACTION = 0.4
"""Largest fraction of a dense reference's voxels that may be ignored."""
MAX_UNANNOTATED_BOUNDARY_FRACTION = 0.5
"""Largest fraction of a dense reference's foreground boundary that may adjoin ignored voxels."""


def is_sparse_reference(reference: np.ndarray, ignore: int | None) -> bool:
    """Return whether the voxels equal to ``ignore`` leave the extent of the structures undetermined.

    That holds if they cover much of the image, or if they outnumber the foreground voxels and adjoin most of
    the foreground's boundary. A small ignored region, or a thin ignored margin around a structure, is dense.

    >>> is_sparse_reference(np.array([0, 0, 0, 0, 0, 255, 1, 255, 0, 0]), 255)
    True
    >>> is_sparse_reference(np.array([0, 0, 1, 1, 1, 0, 0, 255, 255, 0]), 255)
    False
    """
    if ignore is None:
        return False
    ignored = reference == ignore
    ignored_count = np.count_nonzero(ignored)
    if not ignored_count:
        return False
    if ignored_count > MAX_IGNORED_FRACTION * reference.size:
        return True
    foreground = (reference != 0) & ~ignored
    if ignored_count <= np.count_nonzero(foreground):
        return False
    boundary_face_count = _count_shared_faces(foreground, ~foreground)
    unannotated_face_count = _count_shared_faces(foreground, ignored)
    return unannotated_face_count > MAX_UNANNOTATED_BOUNDARY_FRACTION * boundary_face_count


def _count_shared_faces(first: np.ndarray, second: np.ndarray) -> int:
    """Count the pairs of face neighbors with one voxel in each of two disjoint boolean masks."""
    face_count = 0
    for axis in range(first.ndim):
        first_planes, second_planes = np.moveaxis(first, axis, 0), np.moveaxis(second, axis, 0)
        face_count += int(np.count_nonzero(first_planes[1:] & second_planes[:-1]))
        face_count += int(np.count_nonzero(first_planes[:-1] & second_planes[1:]))
    return face_count
