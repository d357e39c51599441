"""Tiny networks for the handler tests."""

import torch

from monai_semiseg.networks import LRGCF, SCDSeg, VNet


class SignNetwork(torch.nn.Module):
    """Predicts class 1 where the image is positive, with a confidence that grows with its magnitude."""

    def forward(self, image):
        return torch.cat([-image, image], 1)


def make_tiny_vnet(**options):
    return VNet(2, widths=(8, 16), depths=(1, 1), **options)


def make_tiny_scdseg(spatial_dims=3):
    return SCDSeg(spatial_dims, 1, 2, (8, 16, 32), (1, 1, 1), context_width=16, context_stages=2, window=2)


def make_tiny_lrgcf(**options):
    encoder = {"encoder": "resnet18", "pretrained": None, "encoder_blocks": 1, "encoder_width": 8}
    decoder = {"widths": [16, 8], "heads": [2, 1], "window": 4, "patch_size": 16}
    return LRGCF(**{"out_channels": 3, "image_size": [32, 48]} | encoder | decoder | options)
