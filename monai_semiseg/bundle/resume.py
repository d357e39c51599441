"""Whether a training command continues the run that its output directory holds."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from monai_semiseg.bundle.configs import build_train_config
from monai_semiseg.bundle.summary import diff_configs
from monai_semiseg.errors import UserError
from monai_semiseg.recipes.recipe import TrainingDuration
from monai_semiseg.runs import Run, RunRecord
from monai_semiseg.runs.privacy import Redactor, remove_absolute_paths

_MAX_LISTED_CHANGES = 8
_SPLIT_NAMES = {"labelled": "labeled", "unlabelled": "unlabeled"}
"""The name in messages of each key of ``RunRecord.cases``."""


def validate_unchanged(run: Run, changes: Iterable[str]) -> None:
    """Raise :class:`UserError` if there are any ``changes`` since the command that started ``run``."""
    if listed_changes := list(islice(changes, _MAX_LISTED_CHANGES)):
        raise UserError(
            f"{run.root} holds a run with other data or settings:\n"
            + "".join(f"  {change}\n" for change in listed_changes)
            + "Repeat the first command, or choose another output directory."
        )


def iter_record_changes(stored: RunRecord, current: RunRecord, redactor: Redactor) -> Iterator[str]:
    """Yield a line for each difference in settings, training cases or classes."""
    yield from diff_configs(_get_settings(stored), _get_settings(current))
    for key, current_cases in current.cases.items():
        split = _SPLIT_NAMES[key]
        # Format 1 stored identifying names as they are.
        stored_cases = {redactor.redact_name(name): digest for name, digest in stored.cases[key].items()}
        for name in stored_cases | current_cases:
            if name not in stored_cases:
                yield f"the {split} case {name} is new"
            elif name not in current_cases:
                yield f"the {split} case {name} is missing"
            elif stored_cases[name] != current_cases[name]:
                yield f"the {split} case {name} has changed"
        if stored_cases == current_cases and list(stored_cases) != list(current_cases):
            yield f"the {split} cases are in another order"
    if stored.classes != current.classes:
        yield "the classes have other names or values"
    if stored.init_checksum and current.init_checksum not in (None, stored.init_checksum):
        yield "the run that --init names has other weights"


def _get_settings(record: RunRecord) -> dict[str, Any]:
    """Return the record's ``train.json``. Unlike recipes, equivalent configs compare equal."""
    duration = TrainingDuration(steps=record.max_steps, minutes=record.minutes, seed=record.seed)
    config = build_train_config(record.recipe, duration, record.in_channels, len(record.classes), "", "")
    return remove_absolute_paths(config | {"fold": record.fold and list(record.fold)})
