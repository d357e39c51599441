"""ACDC: ventricles and myocardium in cine MR, at end-diastole and end-systole."""

import re
from functools import partial
from pathlib import Path

from data_prep.converters.benchmark import Benchmark, make_class_table
from data_prep.converters.loading import (
    find_nifti,
    list_matching_files,
    load_h5,
    load_pair,
    make_not_found_error,
)
from monai_semiseg.console import log
from monai_semiseg.dataset import NewCase
from monai_semiseg.errors import UserError

NOMINAL_SPACING = (1.5, 1.5, 10.0)
_FRAME = re.compile(r"(patient\d+)_frame(\d+)\.(nii|nii\.gz|h5)")


def find_cases(source: Path) -> Benchmark:
    """Find ``patientNNN/patientNNN_frameMM[_gt].nii.gz``, or else ``patientNNN_frameMM.h5``.

    As in the published lists, a case's ``frame01`` is end-diastole and ``frame02`` end-systole.
    """
    frames: dict[str, dict[int, Path]] = {}
    for pattern in ("patient*_frame*.nii*", "patient*_frame*.h5"):
        for path in list_matching_files(source, pattern):
            if match := _FRAME.fullmatch(path.name):
                frames.setdefault(match[1], {})[int(match[2])] = path
        if frames:
            break
    else:
        raise make_not_found_error(source, "patientNNN_frameMM.nii.gz or patientNNN_frameMM.h5")
    if pattern.endswith(".h5"):
        log.warning("The .h5 files have no spacing; %s mm is assumed. Score in voxels.", NOMINAL_SPACING)
    cases = [
        _make_case(f"{patient}_frame{phase:02d}", patient, path)
        for patient, paths in frames.items()
        for phase, path in _find_phase_frames(paths).items()
    ]
    classes = make_class_table("right ventricle", "myocardium", "left ventricle")
    return Benchmark(
        "acdc",
        cases,
        classes,
        ["MR"],
        validation_fraction=0.1,
        duplicate_patients={"patient076": "patient074"},
    )


def _find_phase_frames(paths: dict[int, Path]) -> dict[int, Path]:
    info_path = next(iter(paths.values())).with_name("Info.cfg")
    if info_path.is_file():
        stated_frames = dict(re.findall(r"(?m)^(ED|ES)\s*:\s*(\d+)", info_path.read_text(errors="replace")))
        numbers = [int(stated_frames.get(phase, -1)) for phase in ("ED", "ES")]
        if not paths.keys() >= set(numbers):
            raise UserError(
                f"{info_path} does not name the ED and ES frames beside it. Download that patient again."
            )
    elif paths.keys() <= {1, 2}:
        return paths
    else:
        numbers = sorted(paths)
        if len(numbers) != 2:
            raise UserError(
                f"{info_path} is missing, so the ED and ES frames are unknown. Download it again."
            )
    return {phase: paths[number] for phase, number in enumerate(numbers, start=1)}


def _make_case(name: str, patient: str, path: Path) -> NewCase:
    if path.suffix == ".h5":
        return NewCase(name, "training", partial(load_h5, path, NOMINAL_SPACING, zyx=True), patient)
    label = find_nifti(path.with_name(path.name.split(".")[0] + "_gt"))
    return NewCase(name, "training" if label else "unlabeled", partial(load_pair, path, label), patient)
