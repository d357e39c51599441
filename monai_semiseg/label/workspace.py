"""The app's files in ``STUDIES/semiseg``: the classes, each round's run, and which run is served."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.files import compute_file_hash, write_text
from monai_semiseg.io import LabelClass
from monai_semiseg.runs import Run


class RoundResult(BaseModel):
    """The mean Dice of a round and of the model served before it, on the same ``case_count`` studies."""

    run: str
    dice: float | None
    previous_dice: float | None
    case_count: int

    @property
    def is_served(self) -> bool:
        return self.dice is None or self.previous_dice is None or self.dice >= self.previous_dice

    def format_message(self) -> str:
        outcome = "is served" if self.is_served else "is not served, and the previous model stays"
        if self.dice is None:
            return f"{self.run} {outcome}. It has no score, because no study is held out for validation yet."
        studies = "study" if self.case_count == 1 else "studies"
        score = f"its Dice on {self.case_count} validation {studies} is {self.dice:.4f}"
        comparison = "" if self.previous_dice is None else f", against {self.previous_dice:.4f} before"
        return f"{self.run} {outcome}: {score}{comparison}."


class WorkspaceState(BaseModel):
    """The content of ``state.json``."""

    format_version: Literal[1] = 1
    classes: list[LabelClass]
    served: Path | None = None
    """A round's directory name, or the absolute path of the run that the app was started with."""
    given: list[str] = []
    """The hash of the weights of each run that the app was ever started with."""
    training: list[str] = []
    validation: list[str] = []
    last_round: RoundResult | None = None


def parse_class_names(text: str) -> list[str]:
    """Return the names in a list such as ``liver,tumor``."""
    return [name.strip() for name in text.split(",") if name.strip()]


class Workspace:
    """The directory ``semiseg`` in ``studies_dir``."""

    def __init__(self, studies_dir: Path) -> None:
        self.root = studies_dir / "semiseg"
        self.dataset_dir = self.root / ".dataset"
        self.progress_file = self.root / ".progress"
        self._state_file = self.root / "state.json"

    def read_state(self) -> WorkspaceState:
        try:
            return WorkspaceState.model_validate_json(self._state_file.read_bytes())
        except ValidationError as error:
            raise UserError(
                f"{self._state_file} is damaged, or from a later release:\n{format_validation_error(error)}\n"
                "Upgrade monai-semiseg, restore the file, or delete it."
            ) from None

    def save_state(self, state: WorkspaceState) -> None:
        write_text(self._state_file, state.model_dump_json(indent=2) + "\n")

    def get_served_run(self) -> Run | None:
        path = self.read_state().served
        return Run(self.root / path) if path else None

    def initialize(self, run_dir: Path | None, class_names: Sequence[str]) -> None:
        """Create the state, or validate the arguments against it. A new ``run_dir`` is served."""
        if len({name.casefold() for name in ("background", *class_names)}) <= len(class_names):
            raise UserError(f"--classes {','.join(class_names)} must name each foreground class once.")
        stored_state = self.read_state() if self._state_file.is_file() else None
        if run_dir:
            classes = Run(run_dir).read_finished_record().classes
        elif stored_state:
            classes = stored_state.classes
        elif class_names:
            names = ("background", *class_names)
            classes = [LabelClass(name=name, value=value) for value, name in enumerate(names)]
        else:
            raise UserError("There is no model yet. Name a run, or name the classes: --classes liver,tumor.")
        state = stored_state.model_copy(deep=True) if stored_state else WorkspaceState(classes=classes)
        _validate_class_names(class_names, classes)
        _validate_class_names(_get_foreground_names(state.classes), classes)

        if run_dir and (weights_hash := compute_file_hash(Run(run_dir).weights)) not in state.given:
            state.given.append(weights_hash)
            state.served, state.classes, state.last_round = run_dir.resolve(), classes, None
        elif run_dir and state.served and state.served.is_absolute():
            state.served = run_dir.resolve()  # The run may have been moved.
        if state != stored_state:
            self.save_state(state)

    def find_next_round(self) -> Run:
        """Return the run of the first round that has not finished."""
        round_number = 1
        while True:
            run = Run(self.root / f"round-{round_number}")
            record = run.read_resumable_record()
            if not (record and record.finished):
                return run
            round_number += 1


def _get_foreground_names(classes: Sequence[LabelClass]) -> list[str]:
    return [label_class.name for label_class in classes[1:]]


def _validate_class_names(names: Sequence[str], classes: Sequence[LabelClass]) -> None:
    expected_names = _get_foreground_names(classes)
    if names and list(names) != expected_names:
        raise UserError(
            f"The classes {', '.join(names)} differ from {', '.join(expected_names)}.\n"
            "Keep the same classes, or use another --studies directory."
        )
