import json
import sys
from itertools import count

import nibabel as nib
import numpy as np
import pytest

from data_prep.cli import main
from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.manifest import SPLITS


class PrepDriver:
    """Writes small files in the working directory, and runs ``semiseg-prep`` on them."""

    shape = (12, 14, 10)
    affine = np.array([[1.5, 0, 0, 10], [0, 1.0, 0, -20], [0, 0, 2.0, 30], [0, 0, 0, 1]])

    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys
        self._seeds = count()

    def make_noise(self, shape=None):
        return np.random.default_rng(next(self._seeds)).integers(1, 250, shape or self.shape).astype(np.int16)

    def make_label(self, *values, dtype=np.uint8):
        """Return an off-center box, divided into one slab for each value."""
        label = np.zeros(self.shape, dtype)
        for index, value in enumerate(values or (1,)):
            label[2 + 2 * index : 7 + index, 3:9, 2:7] = value
        return label

    def make_path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_nifti(self, name, array=None, affine=None):
        array = self.make_noise() if array is None else array
        path = self.make_path(name)
        temporary_path = path.with_name("plain.nii.gz" if name.lower().endswith(".gz") else "plain.nii")
        nib.save(nib.Nifti1Image(array, self.affine if affine is None else affine), temporary_path)
        temporary_path.rename(path)
        return array

    def write_cases(self, labeled_names, unlabeled_names=()):
        for name in (*labeled_names, *unlabeled_names):
            self.write_nifti(f"images/{name}.nii.gz")
        for name in labeled_names:
            self.write_nifti(f"labels/{name}.nii.gz", self.make_label())

    def run_command(self, *arguments, should_succeed=True):
        self._monkeypatch.setattr(sys, "argv", ["semiseg-prep", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        code, captured = exit_info.value.code, self._capsys.readouterr()
        text = captured.out + captured.err + (code if isinstance(code, str) else "")
        assert (not code) == should_succeed, text
        return text

    def run_scan(self, *options, should_succeed=True):
        return self.run_command(
            "scan", "images", "--labels", "labels", "--out", "out", *options, should_succeed=should_succeed
        )

    def set_format_version(self, version):
        """Rewrite the manifest as format 1 has it: without checksums or options, one patient per file."""
        if version == 2:
            return
        path = self.root / "out/dataset.json"
        manifest = json.loads(path.read_text()) | {"format_version": 1, "options": {}}
        del manifest["absent"]
        keys = ("name", "image", "label", "digest", "voxels", "identifying", "origin")
        for split in SPLITS:
            manifest[split] = [
                {key: case[key] for key in keys if key in case} | {"patient": case["name"]}
                for case in manifest[split]
            ]
        path.write_text(json.dumps(manifest))

    @property
    def dataset(self):
        return Dataset.open(self.root / "out")

    def get_names(self, split):
        return [case.name for case in getattr(self.dataset, split)]

    def read_label(self, name):
        dataset = self.dataset
        return dataset.read_label(
            next(case for _, case in dataset.manifest.iter_cases() if case.name == name)
        )


@pytest.fixture
def prep(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEMISEG_KEY_FILE", str(tmp_path / "home" / "key"))
    monkeypatch.setattr("data_prep.cli._MAX_WORKERS", 1)
    return PrepDriver(tmp_path, monkeypatch, capsys)
