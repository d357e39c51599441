"""Networks. In eval mode each returns one tensor of logits."""

from monai_semiseg.networks.encoder_decoder import EncoderDecoder
from monai_semiseg.networks.lrgcf import LRGCF
from monai_semiseg.networks.monai_networks import DynUNetAdapter, SegResNetAdapter, SwinUNETRAdapter
from monai_semiseg.networks.scdseg import SCDSeg
from monai_semiseg.networks.vnet import TwinVNets, VNet

__all__ = [
    "LRGCF",
    "DynUNetAdapter",
    "EncoderDecoder",
    "SCDSeg",
    "SegResNetAdapter",
    "SwinUNETRAdapter",
    "TwinVNets",
    "VNet",
]
