"""Spatial and intensity augmentation, computed with torch on the training device."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from monai.data.utils import to_affine_nd
from pydantic import Field, NonNegativeFloat, validate_call
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.orientation import find_anisotropic_axes
from monai_semiseg.recipes.recipe import Augment, Fraction
from monai_semiseg.transforms.patch_sampling import sample_patch, upsample_linearly
from monai_semiseg.transforms.randomizable import TorchRandomizable

_DEFAULTS = Augment()
_CONTROL_POINT_SPACING = 12
_LOCATIONS_PER_CLASS = 500


def sample_foreground_locations(label: np.ndarray) -> np.ndarray:
    """Return the same number of locations for each foreground class, as fractions of ``label.shape``."""
    rng = np.random.default_rng(0)
    values = label.ravel()
    foreground = np.flatnonzero((values != 0) & (values != IGNORE))
    classes = values[foreground]
    samples = [rng.choice(foreground[classes == index], _LOCATIONS_PER_CLASS) for index in np.unique(classes)]
    indices = np.unravel_index(np.concatenate([np.empty(0, int), *samples]), label.shape)
    return (np.stack(indices, 1) + 0.5) / label.shape


class _CropGeometry(NamedTuple):
    """The arguments of :func:`sample_patch`, in voxels of the image. ``center`` always has three axes."""

    center: np.ndarray
    matrix: np.ndarray
    control_points: np.ndarray | None


class RandAffinePatchd(TorchRandomizable):
    """Crop a patch from ``image``, and from ``label`` if present, through one random affine transform.

    Both are channel-first arrays or tensors, and ``label`` may have a higher resolution. A 2D ``patch`` of a
    volume comes from one slice along the last axis. A ``MetaTensor`` gets the affine of the patch, which does
    not describe the elastic deformation. All other keys are kept, and these optional ones are read:

    - ``spacing``: makes rotations rigid in physical space. Defaults to the ``pixdim`` of a ``MetaTensor``.
    - ``foreground_locations``: see :func:`sample_foreground_locations`. Defaults to those of ``label``.
    - ``downsample_factor``: the size of a patch voxel, in image voxels.
    - ``device``: the device of the patch. Defaults to that of ``image``.

    Args:
        patch: the spatial size of the patch.
        foreground: the probability that a labeled patch is sampled around a foreground location.
        prob: the probability of rotation, scaling and elastic deformation.
        rotate: the standard deviation of the rotation angle about each axis, in radians.
        spin: the probability that the angle about the last axis is uniform in -π..π instead.
        scale: the maximum relative change of size. Each axis also varies by up to a third of it.
        mirror_axes: the axes that are each flipped with probability 0.5.
        overhang: the maximum fraction of the patch that lies outside the image.
        elastic: the standard deviation of the displacement at every twelfth voxel, in voxels.
    """

    @validate_call
    def __init__(
        self,
        patch: Sequence[int],
        foreground: Fraction = _DEFAULTS.foreground,
        prob: Fraction = _DEFAULTS.prob,
        rotate: NonNegativeFloat = _DEFAULTS.rotate,
        spin: Fraction = _DEFAULTS.spin,
        scale: Annotated[float, Field(ge=0, lt=1)] = _DEFAULTS.scale,
        mirror_axes: Sequence[int] = _DEFAULTS.mirror_axes,
        overhang: Fraction = _DEFAULTS.overhang,
        elastic: NonNegativeFloat = _DEFAULTS.elastic,
    ) -> None:
        self.patch, self.foreground, self.prob = np.asarray(patch), foreground, prob
        self.rotate, self.spin, self.scale = rotate, spin, scale
        self.mirror_axes, self.overhang, self.elastic = list(mirror_axes), overhang, elastic

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        seed = torch.randint(2**62, (), generator=self.make_generator(), device="cpu")
        rng = np.random.default_rng(int(seed))
        volumes = {key: self._convert_to_volume(data[key], key) for key in ("image", "label") if key in data}
        image_shape = np.asarray(volumes["image"].shape[1:])
        device = torch.device(data.get("device", volumes["image"].device))
        geometry = self._sample_geometry(rng, data, volumes)

        output = dict(data)
        for key, volume in volumes.items():
            patch = self._crop_volume(rng, volume, image_shape, geometry, device, nearest=key == "label")
            output[key] = patch.to(torch.uint8) if key == "label" else patch
            if isinstance(data[key], MetaTensor):
                output[key] = MetaTensor(output[key]).copy_meta_from(data[key])
                if isinstance(data["image"], MetaTensor):
                    output[key].affine = self._compute_affine(data["image"].affine, geometry)
        return output

    def _convert_to_volume(self, array: Any, key: Hashable) -> Any:
        """Return a ``(C, X, Y, Z)`` view of ``array``, without metadata."""
        if array.ndim - 1 not in (len(self.patch), 3):
            raise ValueError(
                f"Cannot crop a patch of size {self.patch.tolist()} from {key!r} of shape "
                f"{tuple(array.shape)}. It must be channel-first."
            )
        array = array.as_tensor() if isinstance(array, MetaTensor) else array
        return array[..., None] if array.ndim == 3 else array

    def _sample_geometry(
        self, rng: np.random.Generator, data: Mapping[Any, Any], volumes: Mapping[str, Any]
    ) -> _CropGeometry:
        spatial_dims, downsample_factor = len(self.patch), data.get("downsample_factor", 1.0)
        locations = data.get("foreground_locations", ())
        if self.foreground and "label" in data and "foreground_locations" not in data:
            locations = sample_foreground_locations(torch.asarray(volumes["label"][0]).numpy(force=True))
        center = self._sample_center(
            rng, np.asarray(volumes["image"].shape[1:]), locations, downsample_factor
        )

        control_points = None
        if rng.random() < self.prob:
            matrix = self._sample_matrix(rng, _get_spacing(data))
            if self.elastic:
                grid_shape = np.ceil(self.patch / _CONTROL_POINT_SPACING).astype(int) + 1
                control_points = rng.normal(0, self.elastic, (spatial_dims, *grid_shape))
        else:  # Align the patch with the voxel grid, so that it is as sharp as the input at inference.
            matrix, half_size = np.eye(spatial_dims), (self.patch - 1) / 2
            center[:spatial_dims] = np.round(center[:spatial_dims] - half_size) + half_size
        matrix[:, self.mirror_axes] *= rng.choice([-1, 1], len(self.mirror_axes))
        return _CropGeometry(center, matrix * downsample_factor, control_points)

    def _sample_center(
        self, rng: np.random.Generator, image_shape: np.ndarray, locations: Any, downsample_factor: float
    ) -> np.ndarray:
        extent = np.ones(3)  # A 2D patch is one voxel thick.
        extent[: len(self.patch)] = self.patch * downsample_factor
        image_center = (image_shape - 1) / 2
        overhang = np.where(extent > 1, self.overhang * extent, 0.499)
        max_offset = np.maximum(image_shape - extent, 0) / 2 + overhang
        if len(locations) and rng.random() < self.foreground:
            location = locations[rng.integers(len(locations))] * image_shape - 0.5
            center = location + rng.uniform(-0.4, 0.4, 3) * (extent - 1)
            return np.clip(center, image_center - max_offset, image_center + max_offset)
        return image_center + rng.uniform(-1, 1, 3) * max_offset

    def _sample_matrix(self, rng: np.random.Generator, spacing: np.ndarray) -> np.ndarray:
        spatial_dims = len(self.patch)
        angles = rng.normal(0, self.rotate, 3)
        if rng.random() < self.spin:
            angles[2] = rng.uniform(-math.pi, math.pi)
        if spatial_dims == 2:
            angles[:2] = 0
        elif any(find_anisotropic_axes(spacing)):  # An out-of-plane rotation would blend thick slices.
            angles[np.arange(3) != spacing.argmax()] = 0
        isotropic_scale = 1 + self.scale * rng.uniform(-1, 1)
        scales = isotropic_scale * (1 + self.scale / 3 * rng.uniform(-1, 1, spatial_dims))
        rotation = Rotation.from_rotvec(angles).as_matrix()[:spatial_dims, :spatial_dims]
        return rotation * scales * spacing[:spatial_dims] / spacing[:spatial_dims, None]

    def _crop_volume(
        self,
        rng: np.random.Generator,
        volume: Any,
        image_shape: np.ndarray,
        geometry: _CropGeometry,
        device: torch.device,
        nearest: bool,
    ) -> Tensor:
        spatial_dims = len(self.patch)
        upsample_factor = np.asarray(volume.shape[1:]) / image_shape
        # The center of an image voxel can lie exactly between two label voxels. Jitter breaks that tie.
        jitter = rng.uniform(-1e-2, 1e-2, 3) if nearest else 0
        center = (geometry.center + 0.5) * upsample_factor - 0.5 + jitter
        if spatial_dims == 2:
            volume = volume[..., int((round(geometry.center[2]) + 0.5) * upsample_factor[2])]
        matrix = upsample_factor[:spatial_dims, None] * geometry.matrix
        shape = self.patch.tolist()
        return sample_patch(
            volume, matrix, center[:spatial_dims], shape, device, nearest, geometry.control_points
        )

    def _compute_affine(self, image_affine: Tensor, geometry: _CropGeometry) -> Tensor:
        """Return the patch's voxel-to-world matrix, of the same size as ``image_affine``."""
        spatial_dims = len(self.patch)
        patch_to_image = np.eye(4)
        patch_to_image[:spatial_dims, :spatial_dims] = geometry.matrix
        patch_to_image[2, 3] = round(geometry.center[2])
        patch_to_image[:spatial_dims, 3] = (
            geometry.center[:spatial_dims] - geometry.matrix @ (self.patch - 1) / 2
        )
        return image_affine @ torch.from_numpy(to_affine_nd(len(image_affine) - 1, patch_to_image))


def _get_spacing(data: Mapping[Any, Any]) -> np.ndarray:
    if "spacing" in data:
        return np.asarray(data["spacing"])
    return data["image"].pixdim.numpy() if isinstance(data["image"], MetaTensor) else np.ones(3)


class RandIntensityBatch(TorchRandomizable):
    """Apply random gamma, contrast, brightness, bias field and noise to each image of ``(B, C, *spatial)``.

    Args:
        strength: scales every change. 0 disables the transform.
    """

    @validate_call
    def __init__(self, strength: NonNegativeFloat = 1.0) -> None:
        self.strength = strength

    def __call__(self, data: Tensor) -> Tensor:
        return augment_intensity(data, self.strength, self.make_generator(data.device))


def augment_intensity(images: Tensor, strength: float, generator: torch.Generator | None = None) -> Tensor:
    """The functional form of :class:`RandIntensityBatch`."""
    if not strength:
        return images
    batch_size, channel_count, *shape = images.shape
    axes = tuple(range(2, images.ndim))

    def sample_normal(std: float, grid_size: int = 1) -> Tensor:
        """The channels are strongly correlated, so that color varies less than brightness."""
        grid = [grid_size] * len(shape)
        common = torch.randn(batch_size, 1, *grid, generator=generator, device=images.device)
        per_channel = torch.randn(batch_size, channel_count, *grid, generator=generator, device=images.device)
        return strength * std * (0.9 * common + 0.45 * per_channel)

    mean, minimum = images.mean(axes, keepdim=True), images.amin(axes, keepdim=True)
    value_range = images.amax(axes, keepdim=True) - minimum + 1e-6
    log_bias_field = upsample_linearly(sample_normal(0.12, grid_size=3), shape)
    gamma = sample_normal(0.2).exp()
    adjusted = (((images - minimum) / value_range + 1e-6).log() * gamma + log_bias_field).exp() * value_range
    adjusted = adjusted - adjusted.mean(axes, keepdim=True)
    # Restore the standard deviation, so that contrast is independent of gamma and the bias field.
    variance = (images - mean).square().mean(axes, keepdim=True)
    std_ratio = (variance / (adjusted.square().mean(axes, keepdim=True) + 1e-12)).sqrt()
    noise = torch.empty_like(images).normal_(generator=generator) * sample_normal(0.07).abs()
    contrast = sample_normal(0.15).exp()
    brightness = sample_normal(0.15)
    return adjusted * (std_ratio * contrast) + (mean + brightness) + noise
