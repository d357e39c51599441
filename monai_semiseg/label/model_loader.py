"""Loading the predictors of the app's runs."""

from monai_semiseg.bundle.predictor import load_predictor
from monai_semiseg.inference import Predictor
from monai_semiseg.runs import Run


class ModelLoader:
    """Loads predictors on ``device``, and keeps the most recent one in memory."""

    def __init__(self, device: str = "auto", allow_custom_code: bool = False) -> None:
        self.device = device
        self.allow_custom_code = allow_custom_code
        self._predictor: Predictor | None = None

    def load(self, run: Run) -> Predictor:
        if self._predictor is None or self._predictor.run != run:
            self._predictor = load_predictor(
                run, device=self.device, allow_custom_code=self.allow_custom_code
            )
        return self._predictor
