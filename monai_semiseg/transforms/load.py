"""Loading a case into a MONAI pipeline, with the reader that every command uses."""

from collections.abc import Hashable, Mapping
from typing import Any

import monai.data
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage, Transform

from monai_semiseg.errors import UserError
from monai_semiseg.io import Grid, Scan, convert_channels, read_mask, read_scan


class LoadScand(Transform):
    """Load ``image`` (a path, a ``ScanSource`` or a ``Scan``) and, if present, a dataset's ``label``.

    Both become ``(C, X, Y, Z)`` MetaTensors. The added key ``scan`` has the header for writing a mask.

    Args:
        channels: the network's number of input channels.
        reader: the name of a MONAI reader, such as ``ITKReader``, that reads the voxels instead.
    """

    def __init__(self, channels: int = 1, reader: str | None = None) -> None:
        self.channels = channels
        self.monai_loader = None
        if reader:
            self.monai_loader = LoadImage(ensure_channel_first=True, image_only=True)
            self.monai_loader.readers = [_make_monai_reader(reader)]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        scan = item["image"] if isinstance(item["image"], Scan) else read_scan(item["image"])
        scan = item["scan"] = convert_channels(scan, self.channels)
        affine = torch.from_numpy(scan.grid.affine)
        if self.monai_loader:
            item["image"] = self.monai_loader(scan.source.location)
            if not Grid(item["image"].shape[1:], item["image"].affine.numpy()).matches(scan.grid):
                raise UserError(
                    f"The selected reader's grid for {scan.source.location} differs from its header's.\n"
                    "Leave `reader` unset for this scan."
                )
        else:
            voxels = torch.from_numpy(np.require(scan.data, requirements="W"))
            item["image"] = MetaTensor(voxels, affine=affine)
        if "label" in item:
            label = read_mask(item["label"], on=scan).data.astype(np.uint8)
            item["label"] = MetaTensor(torch.from_numpy(label[None]), affine=affine)
        return item


def _make_monai_reader(name: str) -> Any:
    try:
        return getattr(monai.data, name)()
    except (AttributeError, ImportError) as error:
        raise UserError(f"MONAI's {name} cannot be used: {error}\nITKReader needs the `itk` extra.") from None
