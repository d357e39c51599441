"""MONAI's SegResNet, DynUNet and SwinUNETR, with the arguments that every backbone shares.

Each class adds a ``dropout`` argument and the bfloat16 workaround of :func:`protect_thin_convolutions`.
Other arguments go to MONAI's class, and the weights load into that class unchanged.
The class names differ from MONAI's, which keeps a config's ``"_target_": "SegResNet"`` unambiguous.
"""

from collections.abc import Sequence
from typing import Any

from monai.networks import nets
from pydantic import PositiveInt, validate_call

from monai_semiseg.networks.blocks import protect_thin_convolutions
from monai_semiseg.recipes.recipe import Fraction


class SegResNetAdapter(nets.SegResNet):
    """MONAI's ``SegResNet``. By default, ``blocks_up`` has one block for each level of the decoder."""

    @validate_call
    def __init__(
        self,
        blocks_down: Sequence[PositiveInt] = (1, 2, 2, 4),
        dropout: Fraction = 0.0,
        **arguments: Any,
    ) -> None:
        arguments.setdefault("blocks_up", (1,) * (len(blocks_down) - 1))
        super().__init__(blocks_down=tuple(blocks_down), dropout_prob=dropout or None, **arguments)
        protect_thin_convolutions(self)


class DynUNetAdapter(nets.DynUNet):
    """MONAI's ``DynUNet``, with kernels of size 3 and a stride of 2 between the levels of ``filters``."""

    @validate_call
    def __init__(self, filters: Sequence[PositiveInt], dropout: Fraction = 0.0, **arguments: Any) -> None:
        strides = [2] * (len(filters) - 1)
        super().__init__(
            kernel_size=[3] * len(filters),
            strides=[1, *strides],
            upsample_kernel_size=strides,
            filters=filters,
            dropout=dropout or None,
            **arguments,
        )
        protect_thin_convolutions(self)


class SwinUNETRAdapter(nets.SwinUNETR):
    """MONAI's ``SwinUNETR``, whose ``drop_rate`` is ``dropout``."""

    @validate_call
    def __init__(self, dropout: Fraction = 0.0, **arguments: Any) -> None:
        super().__init__(drop_rate=dropout, **arguments)
        protect_thin_convolutions(self)
