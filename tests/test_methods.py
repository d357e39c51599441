"""The contract of every method and every backbone, on volumes and on 2D images."""

import csv
import json
import shutil

import onnxruntime
import pytest
import torch
from monai.engines import IterationEvents
from monai.transforms import ResizeWithPadOrCrop

import monai_semiseg
from monai_semiseg.engine import Budget
from monai_semiseg.recipes.backbones import DEFAULT_BACKBONE, get_backbone, list_backbones
from monai_semiseg.recipes.methods import get_method, list_methods
from tests.cases import (
    compute_dice,
    every_form,
    every_method,
    have_equal_weights,
    load_workflow,
    make_trainer,
)

TINY_NETWORKS = {
    "segresnet": {"init_filters": 8, "blocks_down": [1, 1]},
    "dynunet": {"filters": [16, 16, 16]},
    "swinunetr": {"depths": [1, 1, 1, 1]},
    "dinov2": {"pretrained": None, "encoder_blocks": 2},
    "resnet18": {"pretrained": None, "encoder_blocks": 1, "widths": [32, 16]},
    "resnet50": {"pretrained": None, "encoder_blocks": 1, "widths": [16]},
}
# The tests of the methods cover the default backbone.
every_other_backbone = pytest.mark.parametrize("backbone", sorted({*list_backbones()} - {DEFAULT_BACKBONE}))


def make_backbone_trainer(request, form, method, backbone):
    """Return the dataset directory, and a function that trains a tiny ``backbone`` on it."""
    dataset_dir = request.getfixturevalue(form)
    is_3d = form == "volumes" and 3 in get_backbone(backbone).spatial_dims
    patch_size = 16 if is_3d and backbone != "swinunetr" else 32
    settings = {
        "optimizer.lr": 0.01,
        "patch": [patch_size] * (3 if is_3d else 2),
        "network": TINY_NETWORKS[backbone],
    }
    if backbone == "dinov2":  # Its plan fits a whole image into the patch.
        settings |= {"grid.size": [32, 32]} if form == "images_2d" else {"grid.spacing": [1, 1, None]}
        settings |= {"network.window": 2} if method == "lrgcf" else {}
    return dataset_dir, lambda run_dir, steps: monai_semiseg.train(
        dataset_dir, run_dir, method=method, backbone=backbone, steps=steps, settings=settings
    )


def read_logged_losses(run):
    with (run.root / "curves.csv").open() as file:
        return {row["term"] for row in csv.DictReader(file)}


def assert_predicts_after_moving(run, dataset_dir, output_dir):
    """Move ``run`` into ``output_dir``, assert that it predicts accurate masks, and return its new path."""
    assert set(run.read_config("train")["terms"]) <= read_logged_losses(run)
    run_dir = shutil.move(run.root, output_dir / "moved")
    assert not monai_semiseg.predict(run_dir, dataset_dir / "imagesTs", output_dir / "masks").problems
    with load_workflow(run_dir / "configs" / "evaluate.json", dataset_dir=str(dataset_dir)) as workflow:
        workflow.run()
    with (run_dir / "evaluation" / "metrics.csv").open() as file:
        scores = [float(row["dice"]) for row in csv.DictReader(file)]
    assert len(scores) == 2
    assert min(scores) > 0.85
    return run_dir


def assert_export_matches(run_dir, dataset_dir, onnx_path):
    """Assert that ONNX Runtime, after the run's own preprocessing, predicts the same masks as torch."""
    session = onnxruntime.InferenceSession(monai_semiseg.export(run_dir, onnx_path))
    _, _, *patch = json.loads(onnx_path.with_suffix(".json").read_text())["input"]["shape"]
    with load_workflow(run_dir / "configs" / "evaluate.json", dataset_dir=str(dataset_dir)) as workflow:
        preprocess, model = (workflow.parser.get_parsed_content(key) for key in ("preprocessing", "model"))
    image = preprocess({"image": min((dataset_dir / "imagesTs").iterdir())})["image"]
    image = ResizeWithPadOrCrop([*patch, 1][:3])(image).as_tensor().squeeze(-1)
    batch = torch.stack([image, image.flip(1), image.flip(2)])
    [actual] = session.run(["probabilities"], {"image": batch.numpy()})
    expected = model.network(batch).softmax(1).detach()
    assert torch.allclose(torch.from_numpy(actual), expected, atol=1e-3)
    assert compute_dice(actual.argmax(1), expected.argmax(1)) > 0.995


def assert_resumes_to_equal_weights(train, output_dir, caplog, steps, crash_step):
    train(output_dir / "uninterrupted", steps)
    advance = Budget.advance

    def advance_or_crash(budget):
        if budget.steps_done == crash_step:
            raise MemoryError
        advance(budget)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Budget, "advance", advance_or_crash)
        train(output_dir / "resumed", steps)
    train(output_dir / "resumed", steps)
    assert f"Resuming from step {crash_step}" in caplog.text
    assert have_equal_weights(output_dir / "uninterrupted", output_dir / "resumed")


@every_method
@every_form
def test_method_learns_predicts_and_exports(request, tmp_path, form, method):
    dataset_dir, train = make_trainer(request, form, method)
    run_dir = assert_predicts_after_moving(train(tmp_path / "run", 60), dataset_dir, tmp_path)
    if form == "images_2d" or method in ("supervised", "scdseg"):  # The others add no 3D network.
        assert_export_matches(run_dir, dataset_dir, tmp_path / "model.onnx")


@every_method
@every_form
def test_method_resumes_to_equal_weights(request, tmp_path, info_logs, form, method):
    _, train = make_trainer(request, form, method)
    assert_resumes_to_equal_weights(train, tmp_path, info_logs, steps=10, crash_step=7)


@every_other_backbone
@every_form
def test_backbone_learns_predicts_and_exports(request, tmp_path, form, backbone):
    dataset_dir, train = make_backbone_trainer(request, form, "self-training", backbone)
    run = train(tmp_path / "run", 30 if backbone == "swinunetr" else 60)
    assert run.read_finished_record().recipe.backbone == backbone
    run_dir = assert_predicts_after_moving(run, dataset_dir, tmp_path)
    if form == "images_2d":
        assert_export_matches(run_dir, dataset_dir, tmp_path / "model.onnx")


@every_other_backbone
def test_backbone_with_dropout_resumes_to_equal_weights(request, tmp_path, info_logs, backbone):
    _, train = make_backbone_trainer(request, "images_2d", "ua-mt", backbone)
    assert_resumes_to_equal_weights(train, tmp_path, info_logs, steps=5, crash_step=3)


def test_lrgcf_on_the_transformer_learns_and_resumes(request, tmp_path, info_logs):
    dataset_dir, train = make_backbone_trainer(request, "images_2d", "lrgcf", "dinov2")
    run = train(tmp_path / "run", 60)
    assert {"cps", "rotation", "attention", "drafts"} <= read_logged_losses(run)
    assert_predicts_after_moving(run, dataset_dir, tmp_path)
    assert_resumes_to_equal_weights(train, tmp_path, info_logs, steps=5, crash_step=3)


def test_init_keeps_the_backbone(request, tmp_path):
    dataset_dir, train = make_backbone_trainer(request, "images_2d", "supervised", "dynunet")
    earlier = train(tmp_path / "earlier", 1)
    run = monai_semiseg.train(dataset_dir, tmp_path / "later", method="bcp", steps=2, init=earlier)
    recipe = run.read_finished_record().recipe
    assert (recipe.method, recipe.backbone, recipe.network["filters"]) == ("bcp", "dynunet", [16, 16, 16])


VARIANTS = [
    *((name, {"ablation": ablation}) for name in list_methods() for ablation in get_method(name).ablations),
    *(("scdseg", {"network.fusion": fusion}) for fusion in ("concat", "sum", "cross_attention", "none")),
    *(("scdseg", {"terms.ugpr.estimator": estimator}) for estimator in ("mc_dropout", "confidence")),
    ("scdseg", {"terms.ugpr.use": "threshold", "terms.ccs.form": "kl", "terms.afi.form": "feature_matching"}),
    ("lrgcf", {"network.position": "per_scale", "terms.attention.aligned": False}),
    *((name, {}) for name in list_methods()),
]


@pytest.mark.parametrize(("method", "settings"), VARIANTS, ids=str)
def test_variant_trains_every_parameter_on_one_device(request, tmp_path, monkeypatch, method, settings):
    """A CPU tensor among meta tensors fails, as it would among CUDA tensors."""
    # Connected component labeling reads values, which meta tensors do not have.
    monkeypatch.setattr("monai_semiseg.handlers.baselines.keep_largest_components", lambda label: label)
    dataset_dir, train = make_trainer(request, "volumes", method, settings=settings)
    run = train(tmp_path, 1)
    with load_workflow(run.config("train"), device="cpu", dataset_dir=str(dataset_dir)) as workflow:
        trainer = workflow.parser.get_parsed_content("train::trainer")
        loss_handlers = workflow.parser.get_parsed_content("terms").values()
        trainer.state.device = torch.device("meta")
        trainer.budget.progress = 0.7
        image, label = trainer.sample_batch()
        network = trainer.network.to("meta").train()
        workflow.parser.get_parsed_content("average").average.to("meta")
        prediction = trainer.inferer(image, network)
        trainer.state.output = {"image": image, "label": label, "pred": prediction, "loss": 0}
        trainer.fire_event(IterationEvents.FORWARD_COMPLETED)
        for handler in loss_handlers:
            handler(trainer)
        trainer.state.output["loss"].backward()
    assert {handler.name for handler in loss_handlers} <= set(trainer.state.step_context.logged)
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
