"""The handlers on a stock ``SupervisedTrainer``, with its defaults and with batches from MONAI loaders."""

import copy

import pytest
import torch
from ignite.engine import Events
from monai.data import DataLoader, MetaTensor
from monai.engines import SupervisedTrainer
from monai.losses import DiceCELoss

from monai_semiseg import handlers
from monai_semiseg.engine import SemiSupervisedLoader
from monai_semiseg.handlers import MeanTeacherLoss, RateSchedule, SupervisedLoss, WeightAverage, zero_loss
from monai_semiseg.inference import WorkingGridInferer
from monai_semiseg.networks import TwinVNets
from monai_semiseg.transforms import CopyPasteViews, JigsawViews
from tests.handlers.networks import make_tiny_lrgcf, make_tiny_scdseg, make_tiny_vnet


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_cases(label_dtype=torch.float32):
    label = torch.zeros(4, 1, 32, 32)
    for index in range(4):
        label[index, :, 4 * index : 4 * index + 16, 8:24] = 1
    image = 2 * label - 1 + 0.2 * torch.randn_like(label)
    pairs = zip(image, label.to(label_dtype), strict=True)
    return [
        {"image": MetaTensor(image), "label": MetaTensor(label), "name": "case"} for image, label in pairs
    ]


def collate_labeled_first(items):
    """A user's collate function: the first two items are labeled, and the result has metadata."""
    batch = next(iter(DataLoader(items, batch_size=len(items))))
    return batch | {"label": batch["label"][:2]}


def make_meta_loader(label_dtype=torch.float32):
    return DataLoader(make_cases(label_dtype), batch_size=4, collate_fn=collate_labeled_first)


def make_combined_loader(batch_transform=None):
    return SemiSupervisedLoader(
        DataLoader(make_cases(), batch_size=2), DataLoader(make_cases(), batch_size=2), batch_transform
    )


def make_stock_trainer(network, loader, train_handlers, max_epochs=2, loss_function=zero_loss, **options):
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    return SupervisedTrainer(
        "cpu", max_epochs, loader, network, optimizer, loss_function, train_handlers=train_handlers, **options
    )


def assert_trains_every_parameter(network, loader, losses, extra_handlers=()):
    initial = copy.deepcopy(network)
    trainer = make_stock_trainer(network, loader, [*losses, *extra_handlers])
    trainer.run()
    logged = trainer.state.step_context.logged
    assert all(logged[loss.name] > 0 and type(logged[loss.name]) is torch.Tensor for loss in losses)
    assert not any(map(torch.equal, network.parameters(), initial.parameters(), strict=True))


def test_the_supervised_handler_trains_as_monai_dice_ce_loss_does():
    network, loader = make_tiny_vnet(), DataLoader(make_cases(), batch_size=2)
    reference = copy.deepcopy(network)
    make_stock_trainer(network, loader, [SupervisedLoss()]).run()
    loss_function = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)
    make_stock_trainer(reference, loader, None, loss_function=loss_function).run()
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "loss_class", [MeanTeacherLoss, handlers.UncertainTeacherLoss, handlers.SelfTrainingLoss]
)
def test_a_teacher_loss_learns_the_task(loss_class):
    network = make_tiny_vnet(dropout=0.1)
    ema = WeightAverage(network)
    losses = [SupervisedLoss(), loss_class(ema, ramp=(0.2, 0.8))]
    trainer = make_stock_trainer(network, make_meta_loader(), [*losses, ema, RateSchedule()], max_epochs=30)
    trainer.run()
    case = make_cases()[3]
    assert (ema.average(case["image"][None]).argmax(1) == case["label"]).float().mean() > 0.95
    assert trainer.state.step_context.logged[losses[1].name] > 0


@pytest.mark.parametrize("label_dtype", [torch.float32, torch.int64])
def test_scdseg_trains(label_dtype):
    supervised = SupervisedLoss(["structural", "contextual"])
    losses = [supervised, handlers.CCSLoss(), handlers.UGPRLoss(views=2), handlers.AFILoss()]
    assert_trains_every_parameter(make_tiny_scdseg(2), make_meta_loader(label_dtype), losses)


@pytest.mark.parametrize("has_metadata", [False, True])
def test_lrgcf_trains(has_metadata):
    views = JigsawViews(16, 0.5)
    loader = [views(batch) for batch in make_meta_loader()] if has_metadata else make_combined_loader(views)
    losses = [
        SupervisedLoss(["decoder1", "decoder2"]),
        handlers.CrossViewCPSLoss(),
        handlers.RotationLoss(),
        handlers.AttentionConsistencyLoss(),
    ]
    assert_trains_every_parameter(make_tiny_lrgcf(image_size=32), loader, losses)


def test_cps_trains():
    network = TwinVNets(spatial_dims=2, widths=(8, 16), depths=(1, 1))
    losses = [SupervisedLoss(["first", "second"]), handlers.CPSLoss()]
    assert_trains_every_parameter(network, make_meta_loader(), losses)


@pytest.mark.parametrize("has_metadata", [False, True])
def test_bcp_trains(has_metadata):
    network, views = make_tiny_vnet(), CopyPasteViews()
    loader = [views(batch) for batch in make_meta_loader()] if has_metadata else make_combined_loader(views)
    ema = WeightAverage(network)
    assert_trains_every_parameter(network, loader, [SupervisedLoss(), handlers.CopyPasteLoss(ema)], [ema])


def test_schedules_follow_the_iterations():
    class ConstantLoss(handlers.LossTerm):
        def compute(self, step):
            return torch.tensor(3.0)

    loss = ConstantLoss("constant", weight=2, ramp=(0, 1), ramp_shape="linear")
    schedule = RateSchedule(warmup=0, power=1)
    trainer = make_stock_trainer(make_tiny_vnet(), make_combined_loader(), [loss, schedule])
    losses, learning_rates = [], []

    @trainer.on(Events.ITERATION_COMPLETED)
    def record_step():
        losses.append(trainer.state.output[0]["loss"])
        learning_rates.append(trainer.optimizer.param_groups[0]["lr"])

    trainer.run()
    assert losses == [0, 1.5, 3, 4.5]
    assert learning_rates == pytest.approx([0.01, 0.0075, 0.005, 0.0025])


@pytest.mark.parametrize(
    ("make_handler", "make_loader", "message"),
    [
        (
            lambda _: SupervisedLoss(["first"]),
            make_meta_loader,
            r"'first', but the network returns \['logits'\]",
        ),
        (lambda network: MeanTeacherLoss(WeightAverage(network)), make_meta_loader, "to train_handlers"),
        (handlers.CopyPasteLoss, make_meta_loader, "Apply CopyPasteViews"),
        (lambda _: SupervisedLoss(), lambda: iter(list(make_meta_loader())), "epoch_length"),
        (
            lambda _: SupervisedLoss(),
            lambda: [(torch.ones(2, 1, 8, 8), torch.ones(2, 2, 8, 8))],
            "not one-hot",
        ),
        (
            lambda net: handlers.SelfTrainingLoss(net, WorkingGridInferer((8, 8))),
            make_meta_loader,
            "Omit inferer",
        ),
    ],
)
def test_a_misconfigured_trainer_gets_a_clear_error(make_handler, make_loader, message):
    network = make_tiny_vnet()
    with pytest.raises(ValueError, match=message):
        make_stock_trainer(network, make_loader(), [make_handler(network)]).run()
