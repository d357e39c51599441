"""The ``semiseg`` command. The library is imported on use, so that ``--help`` is quick."""

import atexit
import gc
import json
import os
import time
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import monai_semiseg
from monai_semiseg.console import configure_logging, exit_on_user_error
from monai_semiseg.errors import UserError, raise_on_errors
from monai_semiseg.io.formats import MaskFormat
from monai_semiseg.recipes.backbones import list_backbones
from monai_semiseg.recipes.methods import list_methods

app = typer.Typer(
    help="Train a segmentation model on a few labeled scans and many unlabeled ones, and use it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, Option(help="auto (CUDA when present), cpu, cuda or cuda:N.")]
AllowCustomCode = Annotated[
    bool,
    Option("--allow-custom-code", help="Execute the custom components of a run that you trust."),
]


class Units(StrEnum):
    MM = "mm"
    VOXEL = "voxel"


def _discard_finalization_output() -> None:
    """Redirect stderr to the null device. Triton's bindings report frozen objects as leaks at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _import_library() -> None:
    """Import torch and MONAI, and exempt their million objects from garbage collection."""
    atexit.register(_discard_finalization_output)  # Registered first, so that it runs last.
    gc.disable()
    import_module("monai_semiseg.bundle")
    gc.freeze()
    gc.enable()


def _parse_setting(text: str) -> tuple[str, Any]:
    """Parse ``KEY=VALUE``. The value is JSON if possible, else a string; a list may omit its brackets."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set {text} has no value. Write KEY=VALUE, as in --set optimizer.lr=0.001.")
    for json_text in (value, f"[{value}]", {"True": "true", "False": "false", "None": "null"}.get(value, "")):
        try:
            return key, json.loads(json_text)
        except ValueError:
            continue
    return key, value


@app.command()
def demo(out: Annotated[Path, Option(help="The output directory.")] = Path("runs/demo")) -> None:
    """Train SCD-Seg on synthetic scans, predict and score, in about two minutes."""
    from monai_semiseg.demo import run_demo

    report, scores = run_demo(out)
    print(f"{scores.table()}\nReport: {report}")


@app.command()
def train(
    dataset: Annotated[Path, Argument(help="A dataset directory from semiseg-prep.")],
    out: Annotated[Path, Option(help="The run's directory. The same command resumes it.")],
    method: Annotated[str, Option(help=f"auto, or one of: {', '.join(list_methods())}.")] = "auto",
    backbone: Annotated[
        str | None, Option(help=f"The network of a method that has one: {', '.join(list_backbones())}.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The wall time of the whole command; 10 by default.")
    ] = None,
    steps: Annotated[int | None, Option(help="A step count instead, for reproducible weights.")] = None,
    seed: Annotated[int, Option(help="Seeds the initial weights and every batch.")] = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting of the recipe.")
    ] = None,
    preset: Annotated[
        str | None, Option(help="A paper's recipe, such as scdseg_la, instead of a plan.")
    ] = None,
    init: Annotated[Path | None, Option(metavar="RUN", help="Fine-tune an earlier run.")] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Also train supervised, to see if the unlabeled scans help.")
    ] = False,
    folds: Annotated[int | None, Option(help="Also cross-validate by patient, in this many folds.")] = None,
    device: Device = "auto",
    allow_custom_code: AllowCustomCode = False,
) -> None:
    """Plan a recipe for the data and the budget, and train it."""
    started_at = time.time()  # Before torch is imported: that counts too.
    overrides = dict(map(_parse_setting, settings or ()))
    _import_library()
    monai_semiseg.train(
        dataset,
        out,
        method=method,
        backbone=backbone,
        minutes=minutes,
        steps=steps,
        seed=seed,
        settings=overrides,
        preset=preset,
        init=init,
        baseline=baseline,
        folds=folds,
        device=device,
        started_at=started_at,
        allow_custom_code=allow_custom_code,
    )


@app.command()
def predict(
    run: Annotated[Path, Argument(help="A finished run.")],
    inputs: Annotated[list[Path], Argument(help="Files, directories of files and DICOM series.")],
    out: Annotated[Path, Option(help="The directory for the masks and volumes.csv.")],
    format: Annotated[MaskFormat | None, Option(help="By default, each scan's own.")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Also write their entropy, 0 to 1.")] = False,
    others: Annotated[
        list[Path] | None, Option("--with", metavar="RUN", help="Average with another seed's run.")
    ] = None,
    no_cleanup: Annotated[
        bool, Option("--no-cleanup", help="Skip post-processing: keep every connected component.")
    ] = False,
    device: Device = "auto",
    allow_custom_code: AllowCustomCode = False,
) -> None:
    """Write a mask for each scan, on that scan's own grid."""
    _import_library()
    result = monai_semiseg.predict(
        run,
        inputs,
        out,
        format=format,
        probabilities=probabilities,
        uncertainty=uncertainty,
        others=others or (),
        cleanup=False if no_cleanup else None,
        device=device,
        allow_custom_code=allow_custom_code,
    )
    print(f"Wrote {len(result.masks)} mask{'s' * (len(result.masks) != 1)} in {out}")
    raise_on_errors(result.problems)


@app.command()
def evaluate(
    predicted: Annotated[Path, Argument(help="A mask, or a directory of masks.")],
    reference: Annotated[Path, Argument(help="The reference labels, paired by name.")],
    out: Annotated[Path | None, Option(help="A CSV file with one row per case and class.")] = None,
    units: Annotated[Units, Option(help="Of distances. 2D images are scored in pixels.")] = Units.MM,
    images: Annotated[Path | None, Option(help="The scans, to give a SEG or an RTSTRUCT its grid.")] = None,
    segments: Annotated[list[str] | None, Option(help="Select and merge named segments.")] = None,
    ignore: Annotated[int | None, Option(help="The reference's value for voxels to ignore.")] = None,
) -> None:
    """Score masks: Dice, Jaccard, 95% Hausdorff distance and average surface distance."""
    result = monai_semiseg.evaluate(
        predicted, reference, out, units=units.value, images=images, segments=segments, ignore=ignore
    )
    print(result.table())
    if result.problems:
        raise UserError("\n".join(result.problems))


@app.command()
def compare(
    first: Annotated[Path, Argument(metavar="RUN_A")], second: Annotated[Path, Argument(metavar="RUN_B")]
) -> None:
    """Say whether one run is better than another, on the cases that both held out."""
    result = monai_semiseg.compare(first, second)
    print(f"{result.table()}\n{result.conclusion}")


@app.command()
def suggest(
    run: Annotated[Path, Argument(help="A finished run.")],
    dataset: Annotated[Path | None, Option(help="By default, the one that the run was trained on.")] = None,
    count: Annotated[int, Option(min=1, help="How many cases to list.")] = 10,
    device: Device = "auto",
    allow_custom_code: AllowCustomCode = False,
) -> None:
    """List the unlabeled cases that are most worth labeling next."""
    suggestions = monai_semiseg.suggest(
        run, dataset, count=count, device=device, allow_custom_code=allow_custom_code
    )
    for rank, suggestion in enumerate(suggestions, start=1):
        print(f"{rank}. {suggestion.name}: {suggestion.reason}")


@app.command()
def export(
    run: Annotated[Path, Argument(help="A finished run.")],
    out: Annotated[Path, Option(help="The .onnx file. A .json beside it describes the preprocessing.")],
    allow_custom_code: AllowCustomCode = False,
) -> None:
    """Write the network as ONNX."""
    onnx_file = monai_semiseg.export(run, out, allow_custom_code=allow_custom_code)
    print(f"Wrote {onnx_file} and {out.with_suffix('.json')}")


@app.command()
def label(
    studies: Annotated[Path, Option(help="The directory of scans. Labels and models are saved in it.")],
    run: Annotated[Path | None, Argument(help="The model to start from.")] = None,
    classes: Annotated[str, Option(help="Without a run: the classes' names, as in liver,tumor.")] = "",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[str, Option(help="Another address serves other machines, with no login.")] = "127.0.0.1",
    device: Device = "auto",
    allow_custom_code: AllowCustomCode = False,
) -> None:
    """Start a MONAI Label server, to correct predictions in 3D Slicer and train on them."""
    from monai_semiseg.label.server import serve

    serve(run, studies, classes, host, port, device, allow_custom_code)


def main() -> None:
    gc.set_threshold(50_000)  # At the default, large imports trigger many full collections.
    configure_logging()
    with exit_on_user_error():
        app()


if __name__ == "__main__":
    main()
