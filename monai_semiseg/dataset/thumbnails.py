"""Thumbnails of scans, and the symmetries of a dataset that their correlations show."""

import numpy as np

_THUMBNAIL_SIZE = 12
_SAMPLES_PER_VOXEL = 3
_SIMILARITY_TOLERANCE = 0.08
"""A mirrored scan resembles the other scans if its similarity to them falls by less than this."""


def compute_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return ``image``, ``(X, Y, Z)``, downsampled to 12³ and normalized to zero mean and unit norm."""
    sample_count = _SAMPLES_PER_VOXEL * _THUMBNAIL_SIZE
    indices = [((np.arange(sample_count) + 0.5) * size / sample_count).astype(int) for size in image.shape]
    samples = image[np.ix_(*indices)]
    samples = samples.clip(*np.percentile(samples, [2, 98]))
    thumbnail = samples.reshape((_THUMBNAIL_SIZE, _SAMPLES_PER_VOXEL) * 3).mean((1, 3, 5))
    centered = thumbnail - thumbnail.mean()
    return centered / (np.linalg.norm(centered) + 1e-12)


def is_rotation_invariant(thumbnails: np.ndarray) -> bool:
    """Return whether ``thumbnails``, rotated by 90° about the last axis, resemble the unrotated ones."""
    rotated_similarity = _compute_similarity(np.rot90(thumbnails, axes=(1, 2)), thumbnails)
    return rotated_similarity >= _compute_similarity(thumbnails, thumbnails) - 2 * _SIMILARITY_TOLERANCE


def is_mirror_invariant(thumbnails: np.ndarray, axis: int) -> bool:
    """Return whether ``thumbnails``, mirrored along the spatial ``axis``, resemble the unmirrored ones."""
    mirrored_similarity = _compute_similarity(np.flip(thumbnails, axis + 1), thumbnails)
    return mirrored_similarity >= _compute_similarity(thumbnails, thumbnails) - _SIMILARITY_TOLERANCE


def has_both_chiralities(thumbnails: np.ndarray, axis: int) -> bool:
    """Return whether a mirrored scan resembles another scan more than itself, as for paired organs."""
    mirrored = np.flip(thumbnails, axis + 1)
    self_similarity = (mirrored * thumbnails).sum((1, 2, 3)).mean()
    return bool(self_similarity < _compute_similarity(mirrored, thumbnails) - 2 * _SIMILARITY_TOLERANCE)


def _compute_similarity(transformed: np.ndarray, originals: np.ndarray) -> float:
    """Return the mean correlation of each ``transformed`` thumbnail with its closest other original."""
    correlations = transformed.reshape(len(transformed), -1) @ originals.reshape(len(originals), -1).T
    if len(correlations) > 1:
        np.fill_diagonal(correlations, -1)
    return float(correlations.max(1).mean())
