"""MONAI Label's training task."""

from statistics import fmean
from typing import Any

from monailabel.interfaces.tasks.train import TrainTask
from pydantic import ValidationError

from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.label.datastore import StudyDatastore
from monai_semiseg.label.model_loader import ModelLoader
from monai_semiseg.label.progress import TOTAL_EPOCHS, publish_progress, read_epoch
from monai_semiseg.label.rounds import RoundOptions, train_round
from monai_semiseg.label.workspace import Workspace
from monai_semiseg.recipes.methods import list_methods


class TrainingTask(TrainTask):
    """Trains one round on the labels tagged ``final``, with every other study unlabeled."""

    def __init__(self, workspace: Workspace, loader: ModelLoader) -> None:
        super().__init__("Trains on the submitted labels and on every unlabeled study")
        self.workspace = workspace
        self.loader = loader

    def config(self) -> dict[str, Any]:
        return RoundOptions().model_dump(exclude_none=True) | {"method": ["auto", *list_methods()]}

    def stats(self) -> dict[str, Any]:
        """Return the running round's progress, and the served model's score as ``best_metric``."""
        stats: dict[str, Any] = {
            "epoch": read_epoch(self.workspace.progress_file),
            "total_epochs": TOTAL_EPOCHS,
        }
        if not (run := self.workspace.get_served_run()):
            return stats
        record, last_round = run.read_finished_record(), self.workspace.read_state().last_round
        if last_round:
            dice = last_round.dice if last_round.is_served else last_round.previous_dice
            case_count = last_round.case_count
            stats["message"] = last_round.format_message()
        else:
            scores = [score.dice for score in record.scores if score.dice is not None]
            dice, case_count = (fmean(scores) if scores else None), len(scores)
        if dice is not None:
            stats["best_metric"] = dice
        return stats | {"run": run.root.name, "steps": record.steps, "scored_cases": case_count}

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, Any]:
        try:
            options = RoundOptions.model_validate(request)
        except ValidationError as error:
            raise UserError(format_validation_error(error)) from None
        with publish_progress(self.workspace.progress_file):
            train_round(self.workspace, datastore.list_studies(), options, self.loader)
        return self.stats()
