"""Charts of measurements. They print their values, so that a figure can stand in for a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .style import BLUE, GREY

_SHAPES = "osD^vP"


def bars(values: Mapping[str, float], title: str, xlabel: str) -> None:
    """One horizontal bar for each name."""
    panel = _rows(list(values), title, xlabel)
    drawn = panel.barh(range(len(values)), [float(value) for value in values.values()], 0.6, color=BLUE)
    panel.bar_label(drawn, [_number(float(value)) for value in values.values()], padding=4)
    panel.margins(x=0.12)
    plt.show()


def spread(groups: Mapping[str, Mapping[str, Sequence[float]]], title: str, xlabel: str) -> None:
    """A dot for each seed, and their mean. `groups` maps a series' name to the runs of each row."""
    names = list(next(iter(groups.values())))
    panel = _rows(names, title, xlabel, row_inches=0.3 + 0.25 * len(groups))
    for position, (series, runs) in enumerate(groups.items()):
        offset = 0.36 * (position - (len(groups) - 1) / 2)
        for row, name in enumerate(names):
            values = np.array(runs[name], dtype=float)
            y = row + offset + np.linspace(-0.08, 0.08, len(values))
            label = None if row else series
            panel.plot(values, y, _SHAPES[position], color=f"C{position}", mec="white", ms=7, label=label)
            where = (values.max(), row + offset)
            panel.annotate(
                f"mean {_number(values.mean())}", where, (9, 0), textcoords="offset points", va="center"
            )
    panel.margins(x=0.2)
    panel.grid(axis="x", alpha=0.25)
    panel.figure.legend(loc="outside lower center", ncols=len(groups))
    plt.show()


def curves(
    series: Mapping[str, Sequence[Any]],
    title: str,
    xlabel: str,
    ylabel: str,
    *,
    x: Sequence[Any] | None = None,
    joined: bool = True,
) -> None:
    """One line for each name, told apart by colour, marker and dashes."""
    figure, panel = plt.subplots(figsize=(8, 3.3))
    for position, (name, values) in enumerate(series.items()):
        along = np.arange(len(values)) if x is None else np.asarray(x)
        panel.plot(
            along,
            np.array(values, dtype=float),
            marker=_SHAPES[position] if len(values) <= 50 else None,
            linestyle=["-", "--", ":", "-."][position % 4] if joined else "",
            markerfacecolor="none" if position and not joined else None,
            markersize=6 if joined else 5 + 4 * position,
            label=name,
        )
        panel.locator_params(axis="x", integer=along.dtype.kind == "i")
    panel.set(xlabel=xlabel, ylabel=ylabel)
    panel.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(len(series), 4))
    figure.suptitle(title)
    plt.show()


def _rows(names: list[str], title: str, xlabel: str, row_inches: float = 0.42) -> Axes:
    figure, panel = plt.subplots(figsize=(8, 1.2 + row_inches * len(names)))
    panel.set_yticks(range(len(names)), names)
    panel.set(xlabel=xlabel, ylim=(len(names) - 0.5, -0.5))
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_color(GREY)
    figure.suptitle(title)
    return panel


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
