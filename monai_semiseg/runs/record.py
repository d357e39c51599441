"""``run.json``: what was trained, on which cases, and what prediction needs to know."""

import hmac
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from monai_semiseg.dataset import Case
from monai_semiseg.dataset.class_statistics import ClassStatistics
from monai_semiseg.dataset.folds import Fold
from monai_semiseg.evaluation.comparison import CaseDice
from monai_semiseg.io import LabelClass
from monai_semiseg.recipes.recipe import Recipe

InputName = Literal["dataset", "init"]
"""A directory outside the run that training read."""


class RunRecord(BaseModel):
    """The content of ``run.json``."""

    format_version: Literal[1, 2] = 2
    """1 if read from a format-1 file. ``recipe`` then lacks the overrides that ``load_record`` adds."""
    started_in_format_1: bool = False
    """Whether the run's split dates from format 1, which made each file a patient by default."""
    run_id: Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
    finished: bool = False
    request: dict[str, Any] | None = None
    """The options of ``semiseg train``; ``None`` for a run that a bundle or a script started."""
    recipe: Recipe
    in_channels: PositiveInt
    max_steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    seed: NonNegativeInt
    fold: Fold | None = None
    units: Literal["mm", "voxel"] = "mm"
    """The units of the surface distances in the report and in ``evaluate.json``."""
    packages: dict[str, str]
    input_paths: dict[InputName, str] = {}
    """The path of each input, relative to the run."""
    init_checksum: str | None = None
    """The SHA-256 of the weights that training started from."""
    weights_checksum: str | None = None
    """The SHA-256 of ``models/model.pt``."""
    cases: dict[str, dict[str, str]]
    """For the ``labelled`` and the ``unlabelled`` list, the hash of each case's files by case name."""
    classes: list[LabelClass]
    has_2d_images: bool
    is_ct: bool
    class_statistics: dict[int, ClassStatistics]
    training_image_hashes: list[str]
    """The voxel hash of each image whose label this run, or one that it was fine-tuned from, trained on."""
    patient_salt: str
    training_patient_hashes: list[str] = []
    """The salted ids of those images' patients."""
    unlabeled_patient_hashes: list[str] = []
    """The salted ids of the patients whose images those runs trained on without labels."""
    median_uncertainty: float | None = None
    """The median uncertainty of the predictions on a few of the dataset's scans."""
    scores: list[CaseDice] = []
    """On the held-out cases, or from cross-validation. Empty unless every such case was scored."""
    held_out_hashes: list[str] | None = None
    """The hash of each held-out case's files when the report was written; ``None`` in format 1."""
    unscored_case_count: NonNegativeInt = 0
    """How many held-out cases failed, or were not reached within the time budget."""
    steps: int = 0
    seconds: float = 0.0

    def hash_patient(self, patient: str) -> str:
        """Return the salted id under which this record stores ``patient``."""
        return hmac.new(self.patient_salt.encode(), patient.casefold().encode(), "sha256").hexdigest()[:16]

    def was_trained_on(self, case: Case) -> bool:
        """Return whether the weights were trained on a label of this image or of its patient."""
        return (
            case.digest in self.training_image_hashes
            or self.hash_patient(case.patient) in self.training_patient_hashes
        )

    def was_unlabeled_input(self, case: Case) -> bool:
        """Return whether the weights were trained on an unlabeled image of this case's patient."""
        return self.hash_patient(case.patient) in self.unlabeled_patient_hashes

    def with_training_cases(self, labeled: Iterable[Case], unlabeled: Iterable[Case]) -> RunRecord:
        """Return a copy that also lists these cases' images and patients as trained on."""
        labeled = list(labeled)
        additions = {
            "training_image_hashes": {case.digest for case in labeled if case.digest},
            "training_patient_hashes": {self.hash_patient(case.patient) for case in labeled},
            "unlabeled_patient_hashes": {self.hash_patient(case.patient) for case in unlabeled},
        }
        return self.model_copy(
            update={field: sorted(hashes.union(getattr(self, field))) for field, hashes in additions.items()}
        )
