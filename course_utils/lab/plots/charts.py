"""Charts of measurements. Bars and means are labelled with their values, so no table is needed."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ..._viewing.colours import SKY
from .style import GREY

_MARKERS = ["o", "s", "D", "^", "v", "P"]
_LINE_STYLES = ["-", "--", ":", "-."]
_MAX_MARKED_POINTS = 50  # on a longer curve, markers would hide the line


def bars(values: Mapping[str, float | Sequence[float]], title: str, xlabel: str) -> None:
    """Draw one horizontal bar for each name, labelled with its value.

    Args:
        values: The length of each bar, by name. Repeated measurements give a bar for their median, and a
            dot each.
        title: The figure's title.
        xlabel: What the values measure.

    Example:
        >>> import torch
        >>> from course_utils import lab
        >>> image = torch.zeros(3, 32, 32)
        >>> sizes = {"uint8": image.byte().nbytes, "float32": image.nbytes}
        >>> sizes
        {'uint8': 3072, 'float32': 12288}
        >>> lab.bars(sizes, "The size of one image", "bytes")
    """
    axes = _axes_with_rows(list(values), title, xlabel)
    for row, value in enumerate(values.values()):
        measured = np.atleast_1d(np.asarray(value, dtype=float))
        median = float(np.median(measured))
        axes.barh(row, median, height=0.6, color=SKY)
        _write_beside(axes, row, _format_number(median))
        if len(measured) > 1:
            y = row + np.linspace(-0.18, 0.18, len(measured))
            axes.plot(measured, y, "o", color="black", markersize=3)
    if any(np.size(value) > 1 for value in values.values()):
        axes.set_xlabel(f"{xlabel} (a dot for each measurement)")
        _head_values(axes, "median")
    plt.show()


def spread(groups: Mapping[str, Mapping[str, Sequence[float]]], title: str, xlabel: str) -> None:
    """Draw a dot for each run of an experiment, and a line at the mean of the runs.

    Args:
        groups: For each series, the results of the runs in each row: `{series: {row: results}}`.
            All series have the same rows.
        title: The figure's title.
        xlabel: What the results measure.

    Example:
        >>> from course_utils import lab
        >>> errors = {"plain": [3.0, 3.5], "flipped": [2.0, 2.5]}
        >>> {name: sum(runs) / len(runs) for name, runs in errors.items()}
        {'plain': 3.25, 'flipped': 2.25}
        >>> lab.spread({"validation": errors}, "Two seeds each", "error (px)")
    """
    first_series = next(iter(groups.values()))
    names = list(first_series)
    axes = _axes_with_rows(names, title, xlabel, row_inches=0.3 + 0.25 * len(groups))
    for position, (series, runs) in enumerate(groups.items()):
        offset = 0.36 * (position - (len(groups) - 1) / 2)
        marker = _MARKERS[position % len(_MARKERS)]
        for row, name in enumerate(names):
            values = np.array(runs[name], dtype=float)
            y = row + offset + np.linspace(-0.08, 0.08, len(values))
            label = series if row == 0 else None  # the legend lists each series once
            axes.plot(values, y, marker, color=f"C{position}", mec="white", ms=7, label=label)
            axes.vlines(values.mean(), row + offset - 0.16, row + offset + 0.16, color="black", zorder=3)
            _write_beside(axes, row + offset, _format_number(values.mean()))
    _head_values(axes, "mean")
    axes.grid(axis="x", alpha=0.25)
    axes.plot([], [], "|", color="black", markersize=12, label="mean")
    axes.figure.legend(loc="outside lower center", ncols=len(groups) + 1)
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
    """Draw one line for each name. The lines differ in colour, marker and dashes.

    Args:
        series: The y values of each line, by name.
        title: The figure's title.
        xlabel: The label of the x axis.
        ylabel: The label of the y axis.
        x: The x values that all lines share. By default they are 0, 1, 2 and so on.
        joined: Whether lines join the points. If not, the markers of a short series differ in size, so that
            equal values stay visible.

    Example:
        >>> from course_utils import lab
        >>> sides = [32, 64, 128]
        >>> pixels = [side * side for side in sides]
        >>> pixels
        [1024, 4096, 16384]
        >>> lab.curves({"square": pixels}, "Pixels in an image", "side", "pixels", x=sides)
    """
    figure, axes = plt.subplots(figsize=(8, 3.3))
    for position, (name, values) in enumerate(series.items()):
        xs = np.arange(len(values)) if x is None else np.asarray(x)
        is_short = len(values) <= _MAX_MARKED_POINTS
        marker = _MARKERS[position % len(_MARKERS)] if is_short or not joined else None
        style: dict[str, Any] = {"linestyle": _LINE_STYLES[position % len(_LINE_STYLES)], "markersize": 6}
        if not joined:
            style = {"linestyle": "", "markersize": 5 + 4 * position if is_short else 2}
            style["markerfacecolor"] = "none" if is_short and position > 0 else None
        axes.plot(xs, np.array(values, dtype=float), marker=marker, label=name, **style)
        axes.locator_params(axis="x", integer=xs.dtype.kind == "i")
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(len(series), 4))
    figure.suptitle(title)
    plt.show()


def _axes_with_rows(names: list[str], title: str, xlabel: str, row_inches: float = 0.42) -> Axes:
    figure, axes = plt.subplots(figsize=(8, 1.2 + row_inches * len(names)))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=xlabel, ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_color(GREY)
    figure.suptitle(title)
    return axes


def _write_beside(axes: Axes, y: float, value: str) -> None:
    """Write a row's value in a column right of the plot, where nobody takes it for the value of a dot."""
    place = axes.get_yaxis_transform()
    axes.annotate(value, (1, y), xycoords=place, xytext=(8, 0), textcoords="offset points", va="center")


def _head_values(axes: Axes, heading: str) -> None:
    axes.annotate(
        heading, (1, 1), xycoords="axes fraction", xytext=(8, 0), textcoords="offset points", weight="bold"
    )


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
