"""``semiseg compare``: two runs, on the cases that both held out."""

from pathlib import Path

from monai_semiseg.errors import UserError
from monai_semiseg.evaluation.comparison import CaseDice, Comparison, compare_scores
from monai_semiseg.runs import Run


def compare(first: Run | Path | str, second: Run | Path | str) -> Comparison:
    """Pair the scores that two finished runs recorded. Neither dataset is needed."""
    first, second = Run.from_path(first), Run.from_path(second)
    return compare_scores(_read_scores(first), _read_scores(second), (str(first.root), str(second.root)))


def _read_scores(run: Run) -> list[CaseDice]:
    record = run.read_finished_record()
    if record.unscored_case_count:
        raise UserError(
            f"{run.root} has no score for {record.unscored_case_count} of its held-out cases.\n"
            "Run its training command again, which scores them all."
        )
    return record.scores
