"""One training round: from the studies to a dataset, to a run, to the served model."""

import logging
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, PositiveFloat, PositiveInt

from monai_semiseg.console import log
from monai_semiseg.dataset import Case
from monai_semiseg.errors import UserError
from monai_semiseg.label.model_loader import ModelLoader
from monai_semiseg.label.studies import Study, write_dataset
from monai_semiseg.label.validation import compute_validation_dice, split_validation
from monai_semiseg.label.workspace import RoundResult, Workspace
from monai_semiseg.recipes.planner import can_fine_tune
from monai_semiseg.training import train


class RoundOptions(BaseModel):
    """The options of a training request. ``steps``, if given, replaces ``minutes``."""

    minutes: PositiveFloat = 5.0
    steps: PositiveInt | None = None
    method: str = "auto"
    fine_tune: bool = True
    """Start from the served model, if ``method`` can use its weights."""


def train_round(
    workspace: Workspace, studies: Sequence[Study], options: RoundOptions, loader: ModelLoader
) -> RoundResult:
    """Train on ``studies``, and serve the new model unless its validation Dice is below the served one's."""
    started_at = time.time()
    if not any(study.label for study in studies):
        raise UserError("No study has a final label.\nAnnotate one and submit it, then train.")
    with FileLock(workspace.root / ".lock"):
        state, served_run = workspace.read_state(), workspace.get_served_run()
        served_record = served_run.read_finished_record() if served_run else None

        def was_trained_on(case: Case) -> bool:
            return case.name in state.training or bool(served_record and served_record.was_trained_on(case))

        dataset = write_dataset(studies, state.classes, workspace.dataset_dir)
        dataset = split_validation(dataset, state.validation, was_trained_on)
        # The served model is scored first, so that its time counts towards options.minutes.
        previous_dice = compute_validation_dice(loader.load(served_run), dataset) if served_run else None

        run = workspace.find_next_round()
        shutil.rmtree(run.root, ignore_errors=True)  # The files of a stopped round.
        fine_tune = (
            options.fine_tune and served_record and can_fine_tune(served_record.recipe, options.method)
        )
        train(
            dataset.root,
            run.root,
            method=options.method,
            minutes=None if options.steps else options.minutes,
            steps=options.steps,
            init=served_run if fine_tune else None,
            device=loader.device,
            allow_custom_code=loader.allow_custom_code,
            started_at=started_at,
        )
        result = RoundResult(
            run=run.root.name,
            dice=compute_validation_dice(loader.load(run), dataset),
            previous_dice=previous_dice,
            case_count=len(dataset.validation),
        )
        state.training = [case.name for case in dataset.training]
        state.validation = [case.name for case in dataset.validation]
        state.last_round = result
        if result.is_served:
            state.served = Path(result.run)
        workspace.save_state(state)
    log.log(logging.INFO if result.is_served else logging.WARNING, "%s", result.format_message())
    return result
