import numpy as np
import pytest
from scipy import ndimage

from monai_semiseg.dataset import IGNORE
from monai_semiseg.dataset.scribbles import LabelStyle, classify_label
from monai_semiseg.io import Grid, read_mask, read_scan

SHAPE = (40, 40, 12)
X, Y, Z = np.indices(SHAPE)
RADIUS = np.hypot(X - 20, Y - 20)
ORGAN = (RADIUS < 13) & (abs(Z - 6) < 5)
STROKE = (abs(X - 20) < 8) & (abs(Y - 20 - (X - 20) // 3) < 2)
VESSEL = np.hypot(Y - 20 - 5 * np.sin(X / 6), Z - 6) < 1.5
WALL = ORGAN & (RADIUS > 10.5)


def make_image(structure, contrast=60, seed=0):
    noise = np.random.default_rng(seed).normal(100, 10, SHAPE)
    return (ndimage.gaussian_filter(contrast * structure.astype(float), 0.6) + noise).astype(np.float32)


@pytest.mark.parametrize("slices", [[6], [3, 6, 9], range(2, 11)])
def test_scribbles_on_a_zero_background_are_rejected(prep, slices):
    scribble = STROKE & np.isin(Z, slices)
    for seed, (name, label) in enumerate({"dense": ORGAN, "stroke": scribble}.items()):
        prep.write_nifti(f"images/{name}.nii", make_image(ORGAN, seed=seed))
        prep.write_nifti(f"labels/{name}.nii", label.astype(np.uint8))
    output = prep.run_scan(should_succeed=False)
    assert all(
        text in output for text in ("labels of stroke look like scribbles", "--ignore", "--dense-labels")
    )
    assert not (prep.root / "out").exists()

    prep.run_scan("--dense-labels")
    prep.run_scan()
    assert np.array_equal(prep.read_label("stroke"), scribble)
    prep.write_nifti("labels/stroke.nii", np.select([scribble, X == 2], [1, 0], 9).astype(np.uint8))
    prep.run_scan("--no-dense-labels", "--ignore", "9")
    assert prep.read_label("stroke")[20, 28, 6] == IGNORE


@pytest.mark.parametrize("contrast", [60, 15, -30])
@pytest.mark.parametrize("structure", [VESSEL, WALL], ids=["vessel", "wall"])
def test_thin_structures_are_not_scribbles(structure, contrast):
    style = classify_label(
        make_image(structure, contrast)[None], structure.astype(np.uint8), Grid(SHAPE, np.eye(4))
    )
    assert style is LabelStyle.THIN_STRUCTURE


def test_a_real_hippocampus_is_not_a_scribble(real_data):
    task_dir = real_data / "Task04_Hippocampus"
    for path in sorted(task_dir.glob("labelsTr/hippocampus*"))[:16]:
        scan = read_scan(task_dir / "imagesTr" / path.name)
        assert classify_label(scan.data, read_mask(path, on=scan).data, scan.grid) is not LabelStyle.SCRIBBLE


def test_real_myocardium_is_not_a_scribble_but_a_stroke_in_the_ventricle_is(real_data):
    stem = real_data / "ACDC/training/patient001/patient001_frame01"
    scan = read_scan(stem.with_suffix(".nii.gz"))
    label = read_mask(stem.with_name(f"{stem.name}_gt.nii.gz"), on=scan).data
    assert classify_label(scan.data, (label == 2).astype(np.uint8), scan.grid) is not LabelStyle.SCRIBBLE
    stroke = ndimage.binary_erosion(label == 3, np.ones((7, 7, 1)))
    stroke &= np.indices(label.shape)[0] == round(ndimage.center_of_mass(stroke)[0])
    assert classify_label(scan.data, stroke.astype(np.uint8), scan.grid) is LabelStyle.SCRIBBLE
