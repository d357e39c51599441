"""A loaded model with its preprocessing, inferer and post-processing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset
from monai.inferers import Inferer
from monai.transforms import Compose
from numpy.typing import ArrayLike

from monai_semiseg.errors import get_root_cause
from monai_semiseg.inference.arrays import make_2d_image_scan, make_volume_scan
from monai_semiseg.inference.evaluator import ScanEvaluator
from monai_semiseg.inference.model import TrainedModel
from monai_semiseg.inference.postprocessing import DropStraysd
from monai_semiseg.io import Scan, ScanSource
from monai_semiseg.io.types import select_integer_dtype
from monai_semiseg.transforms import ToSourceGridd


class Predictor:
    """Predict with the components that a bundle's ``inference.json`` lists. ``load_predictor`` builds one.

    Args:
        preprocessing: a transform that includes ``LoadScand`` and ``ToWorkingGridd``.
        cleanup: whether to remove small connected components.
    """

    def __init__(
        self, model: TrainedModel, preprocessing: Callable[..., Any], inferer: Inferer, cleanup: bool = True
    ) -> None:
        self.model, self.run, self.record = model, model.run, model.record
        self.preprocessing, self.inferer = preprocessing, inferer
        self.postprocessing = [ToSourceGridd("pred", argmax=True), DropStraysd(model, enabled=cleanup)]
        self._evaluator = self.make_evaluator([])

    def make_evaluator(
        self,
        data: Sequence[dict[str, Any]],
        handlers: Sequence[Any] = (),
        extra_postprocessing: Sequence[Callable[..., Any]] = (),
        **options: Any,
    ) -> ScanEvaluator:
        """Return an evaluator of ``data``, whose items have an ``image``. It takes the other ``options``."""
        dataset = Dataset(data, self.preprocessing)
        postprocessing = Compose([*self.postprocessing, *extra_postprocessing])
        return ScanEvaluator(self.model, dataset, self.inferer, postprocessing, handlers, **options)

    def __call__(self, image: Path | str | ScanSource | Scan) -> dict[str, Any]:
        """Return ``scan``, the class indices ``pred`` on its grid, and target-grid ``probabilities``."""
        try:
            return self._evaluator.predict({"image": image})
        except RuntimeError as error:
            raise get_root_cause(error) from None

    def predict_array(
        self, image: ArrayLike, spacing: Sequence[float] | None = None, *, affine: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the mask of ``image``, with its spatial shape, in the label values of the training data.

        Args:
            image: ``(X, Y, Z)`` or, for a model of 2D images, ``(height, width)``. Channels are an additional
                first or last axis.
            spacing: in mm, for each spatial axis of a volume whose axes point right, anterior and superior.
                2D images need none.
            affine: instead of ``spacing``, the 4×4 voxel-to-RAS affine of a volume in any orientation.

        Raises:
            UserError: if the shape, dtype or geometry of ``image`` does not suit the model.
        """
        in_channels = self.record.in_channels
        if self.record.has_2d_images:
            label_map = self(make_2d_image_scan(image, in_channels, spacing))["pred"].numpy()[0, :, :, 0].T
        else:
            scan, shape = make_volume_scan(image, in_channels, spacing, affine)
            label_map = self(scan)["pred"].numpy().reshape(shape)
        values = [label_class.value for label_class in self.record.classes]
        return np.array(values, select_integer_dtype(min(values), max(values)))[label_map]
