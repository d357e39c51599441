"""A job runs from plain Python, and its run works with MONAI's own tools."""

import pytest
import torch
from monai.bundle import ConfigParser, ckpt_export
from monai.transforms import Compose

from monai_semiseg import UserError, engine, handlers, networks, train, transforms
from monai_semiseg.bundle import TrainingJob
from monai_semiseg.bundle.run_loader import load_run
from tests.cases import get_small_settings, have_equal_weights, load_workflow, train_bundle


def test_python_the_command_and_the_bundle_train_the_same_weights(volumes, tmp_path):
    settings = get_small_settings("self-training")
    run = train(volumes, tmp_path / "command", method="self-training", steps=4, seed=3, settings=settings)
    job = TrainingJob(volumes, tmp_path / "python", run.read_record().recipe, max_steps=4, seed=3)
    torch.rand(1)  # What happens between constructing a job and running it does not matter.
    assert have_equal_weights(run.root, job.run().root)
    assert have_equal_weights(run.root, train_bundle(run.config("train"), tmp_path / "bundle").root)


def test_a_job_runs_components_that_were_built_by_hand(volumes, volume_run, tmp_path):
    recipe = volume_run.read_record().recipe
    network = networks.VNet(in_channels=1, out_channels=2, spatial_dims=3, **recipe.network)
    job = TrainingJob(volumes, tmp_path, recipe, max_steps=3, device="cpu")
    preprocessing = Compose(
        [
            transforms.LoadScand(channels=1),
            transforms.ToWorkingGridd(["image", "label"], spacing=recipe.grid.spacing),
            transforms.ZScored("image"),
        ]
    )
    batches = engine.PatchBatches(
        engine.CachedDataset(job.labeled, preprocessing),
        engine.CachedDataset(job.unlabeled, preprocessing),
        recipe.phases,
        transforms.RandAffinePatchd(patch=recipe.patch),
        transforms.RandIntensityBatch(strength=0),
    )
    average = handlers.WeightAverage(network, decay=0)
    trainer = engine.SemiSupervisedTrainer(
        job.device,
        network,
        torch.optim.AdamW(network.parameters()),
        batches,
        job.budget,
        engine.MixedPrecisionInferer(),
        train_handlers=[handlers.SupervisedLoss(), average],
    )
    loaded = load_run(job.run(trainer, average))
    assert loaded.record.steps == 3
    torch.testing.assert_close(list(loaded.network.parameters()), list(network.parameters()))


def test_a_job_raises_a_mistake_instead_of_exiting(volumes, volume_run):
    with pytest.raises(UserError, match="max_steps was 80 and is now 5"):
        TrainingJob(volumes, volume_run.root, volume_run.read_record().recipe, max_steps=5).run()


@pytest.mark.parametrize("name", ["train", "inference", "evaluate"])
def test_the_network_of_each_config_loads_the_runs_weights(volume_run, name):
    weights = torch.load(volume_run.weights, weights_only=True)
    with load_workflow(volume_run.config(name)) as workflow:
        initialized = workflow.parser.get_parsed_content("network_def")
    for network in (
        initialized,
        ConfigParser(volume_run.read_config(name)).get_parsed_content("network_def"),
    ):
        assert not network.load_state_dict(weights).missing_keys


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("method", "spatial_dims"), [("supervised", 3), ("scdseg", 3), ("cps", 3), ("lrgcf", 2)]
)
def test_ckpt_export_writes_torchscript_with_the_same_output(volumes, tmp_path, method, spatial_dims):
    settings = get_small_settings(method, spatial_dims)
    run = train(volumes, tmp_path / "run", method=method, steps=1, settings=settings)
    ckpt_export(config_file=str(run.config("inference")), bundle_root=str(run.root), use_trace=True)
    image = torch.rand(1, 1, *settings["patch"])
    exported = torch.jit.load(run.root / "models" / "model.ts")
    torch.testing.assert_close(exported(image), load_run(run).network(image), atol=1e-4, rtol=1e-4)
