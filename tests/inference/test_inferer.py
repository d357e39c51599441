import pytest
import torch

from monai_semiseg.inference import WorkingGridInferer


@pytest.mark.parametrize("multiple", [None, 4])
def test_rotation_tta_is_equivariant(multiple):
    torch.manual_seed(0)
    network, scan = torch.nn.Conv2d(1, 3, 3, padding=1).requires_grad_(False), torch.randn(1, 1, 21, 14, 3)
    for turns in (False, True):
        infer = WorkingGridInferer((8, 12), 3, multiple=multiple, precision="float32", turns=turns)
        actual = infer(scan, network)
        rotated = infer(scan.rot90(1, (2, 3)), network)
        assert torch.allclose(rotated, actual.rot90(1, (2, 3)), atol=1e-5) == turns
        assert torch.allclose(actual.sum(1), torch.ones(()))


@pytest.mark.parametrize("patch", [(8, 8, 8), (8, 8)])
def test_shifts_cover_every_phase_of_a_strided_network(patch):
    def network(image):
        """Correct everywhere, except in every fourth row."""
        image = image.clone()
        image[:, :, ::4] *= -1
        return 100 * torch.cat([-image, image], 1)

    image = torch.randn(1, 1, 19, 13, 9, generator=torch.manual_seed(0)).sign()
    actual = WorkingGridInferer(patch, multiple=4, shifts=True)(image, network)
    assert torch.allclose(actual[:, 1:], 0.5 + image / 4)


@pytest.mark.parametrize("shape", [(21, 34, 3), (30, 17, 1)])
def test_zooms_are_inverted(shape):
    sizes = []

    def network(image):
        sizes.append(max(image.shape[2:]))
        return torch.cat([image, 1 - image], 1).clamp_min(1e-6).log()

    x, y, z = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    ramp = (0.1 + x / 100 + y / 70 + z / 30)[None, None]
    actual = WorkingGridInferer((8, 8), multiple=1, precision="float32", turns=True, zooms=True)(
        ramp, network
    )
    assert torch.allclose(actual[:, :1], ramp, atol=2e-3)
    assert (len(sizes), max(sizes)) == (8, round(1.2 * max(shape)))


@pytest.mark.parametrize("axis", [0, 1])
def test_mirror_tta_is_equivariant_along_its_axis_only(axis):
    torch.manual_seed(0)
    network, scan = torch.nn.Conv2d(1, 3, 3, padding=1).requires_grad_(False), torch.randn(1, 1, 8, 12, 2)
    infer = WorkingGridInferer((8, 12), 3, precision="float32", mirror_axes=[axis])
    for flipped_axis in (0, 1):
        actual = infer(scan.flip(2 + flipped_axis), network).flip(2 + flipped_axis)
        assert torch.allclose(actual, infer(scan, network), atol=1e-5) == (flipped_axis == axis)
