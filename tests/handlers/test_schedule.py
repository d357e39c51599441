import math
from types import SimpleNamespace

import pytest
import torch

from monai_semiseg.handlers import RateSchedule, WeightAverage


def test_the_learning_rate_warms_up_and_decays_to_zero():
    factors = [RateSchedule(0.2, "gaussian", 0.9).compute_factor(progress) for progress in (0, 0.2, 0.6, 1)]
    assert factors == pytest.approx([math.exp(-5), 1, 0.5**0.9, 0])


def test_the_ema_includes_buffers():
    network = torch.nn.BatchNorm1d(1)
    ema = WeightAverage(network, 0.9)
    network.weight.data.fill_(11)
    network.running_mean.fill_(10)
    ema(SimpleNamespace(state=SimpleNamespace(iteration=1000)))
    assert [ema.average.weight.item(), ema.average.running_mean.item()] == pytest.approx([2, 1])
