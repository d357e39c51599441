import nibabel as nib
import numpy as np
import pytest
import torch

import monai_semiseg
from monai_semiseg.inference import WorkingGridInferer, inferer
from monai_semiseg.inference.quality import compute_entropy, compute_uncertainty
from monai_semiseg.transforms.top_k import TopKProbabilities
from tests.cases import compute_dice

ALL_VOXELS = (slice(None),) * 4


@pytest.mark.parametrize("classes", [2, 3, 4, 30])
def test_top_k_keeps_the_probable_classes(classes):
    probabilities = (12 * torch.randn(classes, 9, 8, 7, generator=torch.manual_seed(0))).softmax(0)
    top_k = TopKProbabilities(classes, (9, 8, 7))
    top_k[ALL_VOXELS] = probabilities
    fourth = probabilities.topk(4, 0).values[-1] if classes > 4 else 0
    assert ((top_k[ALL_VOXELS] - probabilities).abs() <= fourth + 1.5 / 255).all()
    assert compute_uncertainty(top_k) == pytest.approx(compute_uncertainty(probabilities), abs=0.005)
    assert (compute_entropy(top_k) - compute_entropy(probabilities)).abs().mean() < 0.01


@pytest.mark.parametrize("patch", [(8, 8, 8), (8, 8)])
@pytest.mark.parametrize("multiple", [4, None])
@pytest.mark.parametrize("shape", [(37, 21, 13), (5, 30, 1)])
def test_tiles_cover_every_voxel_at_its_position(monkeypatch, patch, multiple, shape):
    def network(image):
        return torch.cat([image, -image, image.square()], 1)

    image = torch.randn(1, 1, *shape, generator=torch.manual_seed(0))
    monkeypatch.setattr(inferer, "_MAX_DENSE_VALUES", 1)
    monkeypatch.setattr(inferer, "_VOXELS_PER_PASS", 700)
    [top_k] = WorkingGridInferer(patch, 3, multiple=multiple, precision="float32")(image, network)
    assert torch.allclose(top_k[ALL_VOXELS], network(image).softmax(1)[0], atol=1.01 / 255)


def test_a_tiled_scan_gives_the_same_files(monkeypatch, volume_run, volumes, tmp_path):
    def predict_outputs(name):
        scan = min((volumes / "imagesTs").iterdir())
        monai_semiseg.predict(volume_run, scan, tmp_path / name, probabilities=True, uncertainty=True)
        return [nib.load(path).get_fdata() for path in sorted((tmp_path / name).glob("*.nii.gz"))]

    mask, *maps = predict_outputs("whole")
    monkeypatch.setattr(inferer, "_MAX_DENSE_VALUES", 1)
    monkeypatch.setattr(inferer, "_VOXELS_PER_PASS", 1)
    tiled_mask, *tiled_maps = predict_outputs("tiled")
    assert compute_dice(mask, tiled_mask) > 0.99
    assert [np.abs(a - b).mean() < 0.02 for a, b in zip(maps, tiled_maps, strict=True)] == [True, True]
