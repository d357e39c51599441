"""The geometry of a small line chart, which the report template renders as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_POINTS = 160


@dataclass(frozen=True)
class Chart:
    """A curve in a 100×100 plot area with its origin at the top left. A tick is ``(position, text)``."""

    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    last_value: float
    """The value at which the curve ends."""


def build_line_chart(curve: Sequence[tuple[int, float]]) -> Chart | None:
    """Lay out ``(step, value)`` pairs, averaged in bins if many. Return None if no value is finite."""
    pairs = np.array(curve, dtype=float).reshape(-1, 2)
    pairs = pairs[np.isfinite(pairs[:, 1])]
    if not len(pairs):
        return None
    pairs = pairs[pairs[:, 0].argsort(kind="stable")]
    last_step = max(pairs[-1, 0], 1)
    groups = np.array_split(pairs, min(len(pairs), _MAX_POINTS))
    steps, values = np.array([group.mean(axis=0) for group in groups]).T

    low, high = min(values.min(), 0), max(values.max(), 0)
    y_interval = _round_tick_interval((high - low or 1) / 4)
    first_tick = math.floor(low / y_interval)
    y_values = np.arange(first_tick, max(math.ceil(high / y_interval), first_tick + 1) + 1) * y_interval
    heights = np.interp(values, y_values[[0, -1]], (100, 0))
    x_values = np.arange(0, last_step + 1, math.ceil(_round_tick_interval(last_step / 4)))
    return Chart(
        points=np.column_stack([100 * steps / last_step, heights]).round(2).tolist(),
        x_ticks=[(round(100 * step / last_step, 2), f"{step:,.0f}") for step in x_values],
        y_ticks=[
            (round(height, 2), f"{value:.3g}")
            for height, value in zip(np.linspace(100, 0, len(y_values)), y_values, strict=True)
        ],
        last_value=float(values[-1]),
    )


def _round_tick_interval(minimum: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least ``minimum``."""
    power = 10.0 ** math.floor(math.log10(minimum))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= minimum), 10 * power)
