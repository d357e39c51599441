"""Tests that need a CUDA device."""

import logging

import numpy as np
import pytest
import torch
from monai.data import DataLoader, MetaTensor
from monai.engines import SupervisedTrainer

import monai_semiseg
from monai_semiseg import handlers
from monai_semiseg.engine import Budget, SemiSupervisedLoader
from monai_semiseg.io import read_mask
from monai_semiseg.recipes.methods import list_methods
from monai_semiseg.transforms import CopyPasteViews, RandAffinePatchd
from tests.cases import compute_dice, every_form, every_method, make_sphere_case, make_trainer
from tests.handlers.networks import make_tiny_vnet

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@every_method
@every_form
def test_a_model_trained_on_cuda_predicts_the_same_on_a_cpu(request, tmp_path, form, method):
    dataset, train = make_trainer(request, form, method, device="cuda")
    run = train(tmp_path / "run", 100)
    for device in ("cuda", "cpu"):
        monai_semiseg.predict(run, dataset / "imagesTs", tmp_path / device, device=device)
    cuda_paths = list((tmp_path / "cuda").glob("case*"))
    assert len(cuda_paths) == 2
    for cuda_path in cuda_paths:
        masks = [read_mask(path).data for path in (cuda_path, tmp_path / "cpu" / cuda_path.name)]
        assert compute_dice(*masks) > 0.98
    assert monai_semiseg.evaluate(tmp_path / "cuda", dataset / "labelsTs").summary.dice > 0.85


@pytest.mark.parametrize("method", sorted(set(list_methods()) - {"bcp", "self-training"}))
def test_a_step_without_logging_does_not_synchronize(request, tmp_path, monkeypatch, method):
    advance = Budget.advance

    def advance_and_set_sync_mode(budget):
        advance(budget)
        torch.cuda.set_sync_debug_mode("error" if budget.steps_done in (73, 74) else "default")

    monkeypatch.setattr(Budget, "advance", advance_and_set_sync_mode)
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    settings = {"terms.drafts.weight": 0} if method == "lrgcf" else {}  # Pseudo-labeling uses the CPU.
    _, train = make_trainer(request, "volumes", method, device="cuda", settings=settings)
    assert train(tmp_path, 100).read_finished_record().steps == 100


@pytest.mark.parametrize("method", ["scdseg", "self-training"])
def test_a_run_resumes_in_float16_with_its_grad_scaler(request, tmp_path, monkeypatch, caplog, method):
    """GPUs before Ampere train in float16."""
    caplog.set_level(logging.INFO, logger="monai_semiseg")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    _, train = make_trainer(request, "volumes", method, device="cuda")
    advance = Budget.advance

    def fail_after_80_steps(budget):
        if budget.steps_done == 80:
            raise MemoryError
        advance(budget)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Budget, "advance", fail_after_80_steps)
        train(tmp_path, 100)
    assert min(case.dice for case in train(tmp_path, 100).read_finished_record().scores) > 0.85
    assert "Resuming from step 80" in caplog.text
    assert " float16 on cuda" in caplog.text


def test_training_restores_the_cuda_generator(request, tmp_path):
    expected = torch.cuda.get_rng_state()
    _, train = make_trainer(request, "volumes", "supervised", device="cuda")
    train(tmp_path, 2)
    assert torch.equal(torch.cuda.get_rng_state(), expected)


@pytest.mark.parametrize("amp", [False, True])
def test_the_handlers_run_on_a_stock_trainer(amp):
    torch.manual_seed(0)
    images = torch.randn(4, 1, 32, 32)
    cases = [{"image": MetaTensor(image), "label": MetaTensor(image > 0).float()} for image in images]
    loader = SemiSupervisedLoader(DataLoader(cases, batch_size=2), DataLoader(cases), CopyPasteViews())
    network = make_tiny_vnet().cuda()
    ema = handlers.WeightAverage(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    train_handlers = [handlers.SupervisedLoss(), handlers.CopyPasteLoss(ema, trust=0), ema]
    SupervisedTrainer(
        "cuda", 50, loader, network, optimizer, handlers.zero_loss, train_handlers=train_handlers, amp=amp
    ).run()
    assert compute_dice(ema.average(images.cuda()).argmax(1, keepdim=True).cpu(), images > 0) > 0.85


@pytest.mark.parametrize("patch", [(16, 16, 16), (16, 16)])
@pytest.mark.parametrize("seed", range(5))
def test_patches_match_those_of_the_cpu(patch, seed):
    case = make_sphere_case(seed)
    crop = RandAffinePatchd(patch, rotate=0.3, scale=0.2, overhang=0.3, elastic=seed % 2)
    host_case = {"image": case.image[None].astype(np.float32), "label": case.label[None]}
    device_case = {key: torch.tensor(array, device="cuda") for key, array in host_case.items()}
    expected = crop.set_random_state(seed)(host_case)
    for item in (host_case | {"device": "cuda"}, device_case):
        actual = crop.set_random_state(seed)(item)
        assert actual["image"].is_cuda
        assert torch.allclose(actual["image"].cpu(), expected["image"], atol=0.05)
        assert (actual["label"].cpu() == expected["label"]).float().mean() > 0.995
