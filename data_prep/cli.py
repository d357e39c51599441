"""``semiseg-prep``: parsing and printing. Everything else is imported when a command runs."""

import io
import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from monai_semiseg.console import configure_logging, exit_on_user_error

if TYPE_CHECKING:
    from data_prep.converters.benchmark import Benchmark
    from monai_semiseg.dataset import Dataset

app = typer.Typer(
    help="Turn directories of scans, or a benchmark's download, into a dataset for `semiseg train`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_MAX_WORKERS = 8

Source = Annotated[Path, Argument(metavar="SOURCE", help="The directory that the download unpacks to.")]
Out = Annotated[
    Path, Option(metavar="DATASET", help="The dataset's directory: new, empty, or one to update.")
]
Labeled = Annotated[
    int | None, Option(min=1, metavar="N", help="Keep the labels of the first N training patients only.")
]
Splits = Annotated[
    Path | None, Option(metavar="DIR", help="A directory with train.list, test.list and optionally val.list.")
]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Omit listed cases that SOURCE lacks.")]
Seed = Annotated[int, Option(help="Seeds a split that no list gives.")]
Workers = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Processes, each with one case in memory. Default: one per core."),
]
TestFraction = Annotated[
    float, Option("--test-share", min=0, max=0.9, help="Without lists, the fraction of patients to hold out.")
]
PatientPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Finds the patient in a case name, such as '^[^_]+'.")
]
_HOLD_OUT_HELP = "a count of patients (3), a fraction (0.2), names (p01,p02) or a file of names."


class Protocol(StrEnum):
    MCNET = "mcnet"
    CORANET = "coranet"


@app.command()
def scan(
    images: Annotated[Path, Argument(metavar="IMAGES", help="A directory of scans, in any format.")],
    out: Out,
    labels: Annotated[
        Path | None, Option(metavar="LABELS", help="A directory of labels. It may be IMAGES itself.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="NAMES", help="Class names: liver,tumor or 1=liver,4=tumor.")
    ] = None,
    segments: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Pick, order and merge named segments: liver,tumor=GTV1+GTV2."),
    ] = None,
    ignore: Annotated[
        int | None, Option(metavar="VALUE", help="The label value of voxels to exclude from the loss.")
    ] = None,
    modality: Annotated[
        str | None, Option(metavar="NAMES", help="CT, MR, ...: one for all channels, or one for each.")
    ] = None,
    cases: Annotated[
        Path | None,
        Option(metavar="CSV", help="A table with columns case, patient and split, or two of them."),
    ] = None,
    patient_pattern: PatientPattern = None,
    validation: Annotated[
        str | None, Option(metavar="WHICH", help=f"For validation: {_HOLD_OUT_HELP}")
    ] = None,
    test: Annotated[str | None, Option(metavar="WHICH", help=f"For the test set: {_HOLD_OUT_HELP}")] = None,
    rename: Annotated[
        bool | None, Option("--rename/--no-rename", help="Name cases by pseudonym, not by file or directory.")
    ] = None,
    dense_labels: Annotated[
        bool | None, Option(help="The labels are complete, even if they look like scribbles.")
    ] = None,
    accept_predictions: Annotated[
        bool | None, Option(help="Use unedited predictions among the labels as ground truth.")
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Make a dataset of your own scans, or update it. Scans without a label are the unlabeled set."""
    from data_prep.scan import scan_directories

    if ignore == 0:
        raise typer.BadParameter(
            "0 is the background. Mark the voxels with another value.", param_hint="--ignore"
        )
    requested_options = {
        "classes": classes,
        "segments": ",".join(segments) if segments else None,
        "ignore": None if ignore is None else str(ignore),
        "modality": modality,
        "patient-pattern": patient_pattern,
        "rename": _format_flag(rename),
        "dense-labels": _format_flag(dense_labels),
        "accept-predictions": _format_flag(accept_predictions),
    }
    dataset, errors = scan_directories(
        images,
        labels,
        out,
        requested_options=requested_options,
        table=cases,
        hold_out={"test": test, "validation": validation},
        seed=seed,
        workers=_resolve_worker_count(workers),
    )
    _check_dataset(dataset, dataset.root, workers, errors, is_full_check=False)


@app.command()
def check(
    dataset: Annotated[Path, Argument(metavar="DATASET", help="A dataset's directory.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the contact sheets go. Default: the dataset's directory."),
    ] = None,
    workers: Workers = None,
) -> None:
    """Describe a dataset, list its issues, and draw a contact sheet of its labels."""
    from monai_semiseg.dataset import Dataset

    opened = Dataset.open(dataset)
    _check_dataset(opened, out or opened.root, workers, [], is_full_check=True)


@app.command()
def msd(
    source: Source,
    out: Out,
    labeled: Labeled = None,
    splits: Splits = None,
    test_fraction: TestFraction = 0.2,
    patient_pattern: PatientPattern = None,
    skip_missing: SkipMissing = False,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Convert a task of the Medical Segmentation Decathlon."""
    from data_prep.converters.msd import find_cases

    _convert_benchmark(
        "msd",
        find_cases(source, test_fraction, patient_pattern),
        source,
        out,
        labeled,
        splits,
        skip_missing,
        seed,
        workers,
    )


@app.command()
def nnunet(
    source: Source,
    out: Out,
    labeled: Labeled = None,
    splits: Splits = None,
    test_fraction: TestFraction = 0.2,
    patient_pattern: PatientPattern = None,
    skip_missing: SkipMissing = False,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Convert a raw dataset of nnU-Net v2."""
    from data_prep.converters.nnunet import find_cases

    _convert_benchmark(
        "nnunet",
        find_cases(source, test_fraction, patient_pattern),
        source,
        out,
        labeled,
        splits,
        skip_missing,
        seed,
        workers,
    )


def _add_converter_command(layout: str, summary: str) -> None:
    """Register a converter that has no options of its own."""

    @app.command(layout, help=summary)
    def convert_layout(
        source: Source,
        out: Out,
        labeled: Labeled = None,
        splits: Splits = None,
        skip_missing: SkipMissing = False,
        seed: Seed = 0,
        workers: Workers = None,
    ) -> None:
        benchmark = import_module(f"data_prep.converters.{layout}").find_cases(source)
        _convert_benchmark(layout, benchmark, source, out, labeled, splits, skip_missing, seed, workers)


_add_converter_command("la", "Convert LA 2018, from .nrrd or .h5 files.")
_add_converter_command("acdc", "Convert ACDC, from NIfTI or .h5 files.")
_add_converter_command("brats", "Convert BraTS (FLAIR, whole tumor), from NIfTI or .h5 files.")


@app.command()
def pancreas(
    source: Source,
    out: Out,
    labeled: Labeled = None,
    splits: Splits = None,
    protocol: Annotated[
        Protocol | None, Option(help="z-score (mcnet) or min-max (coranet). Default: as the lists' authors.")
    ] = None,
    skip_missing: SkipMissing = False,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Convert NIH Pancreas-CT, from DICOM or .h5 files."""
    from data_prep.converters.pancreas import find_cases
    from data_prep.converters.splits import find_split_lists

    protocol = protocol or (
        Protocol.CORANET if "train_lab" in find_split_lists(source, splits) else Protocol.MCNET
    )
    _convert_benchmark(
        "pancreas", find_cases(source, protocol), source, out, labeled, splits, skip_missing, seed, workers
    )


@app.command()
def isic(
    source: Source,
    out: Out,
    labeled: Labeled = None,
    splits: Splits = None,
    width: Annotated[
        int, Option(min=0, help="Downsample wider images to this many pixels; 0 keeps them.")
    ] = 512,
    skip_missing: SkipMissing = False,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Convert ISIC 2018, task 1. Its own validation and test directories stay held out."""
    from data_prep.converters.isic import find_cases

    _convert_benchmark(
        "isic", find_cases(source, width), source, out, labeled, splits, skip_missing, seed, workers
    )


def _convert_benchmark(
    layout: str,
    benchmark: Benchmark,
    source: Path,
    out: Path,
    labeled: int | None,
    splits: Path | None,
    skip_missing: bool,
    seed: int,
    workers: int | None,
) -> None:
    from data_prep.converters.splits import find_split_lists, split_cases
    from data_prep.report import print_issues, print_summary
    from monai_semiseg.dataset import create_dataset
    from monai_semiseg.dataset.checks import check_manifest

    dataset = create_dataset(
        out,
        benchmark.name,
        split_cases(benchmark, find_split_lists(source, splits), labeled, seed, skip_missing),
        classes=benchmark.classes,
        modalities=benchmark.modalities,
        ignore=benchmark.ignore,
        made_by=f"semiseg-prep {layout}",
        workers=_resolve_worker_count(workers),
    )
    print_summary(dataset)
    raise typer.Exit(print_issues(dataset, check_manifest(dataset)))


def _check_dataset(
    dataset: Dataset, out: Path, workers: int | None, errors: Sequence[str], is_full_check: bool
) -> None:
    from data_prep.report import print_report

    raise typer.Exit(print_report(dataset, out, _resolve_worker_count(workers), errors, is_full_check))


def _format_flag(flag: bool | None) -> str | None:
    """Return a flag as a stored option: None keeps the stored value, and an empty string removes it."""
    return None if flag is None else "yes" if flag else ""


def _resolve_worker_count(requested: int | None) -> int:
    return requested or min(os.process_cpu_count() or 1, _MAX_WORKERS)


def main() -> None:
    """The ``semiseg-prep`` command."""
    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_user_error():
        app()
