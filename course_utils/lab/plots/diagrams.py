"""Diagrams of mechanisms: the loader, shared storage, processes and the prefetch timeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch, Rectangle
from torch import Tensor

from .style import BLUE, GREEN, GREY, ORANGE

_PLACES = {"main": ("main process", BLUE), "worker": ("worker process", ORANGE), "device": ("GPU", GREEN)}

__all__ = ["deal", "processes", "stages", "storage", "timeline"]


def stages(title: str, *boxes: tuple[str, str, str]) -> None:
    """A chain of stages, each (place, name, detail). The place is "main", "worker" or "device"."""
    panel = _canvas(title, 10, 2.1)
    pitch = 10 / len(boxes)
    for position, (place, name, detail) in enumerate(boxes):
        label, colour = _PLACES[place]
        left = position * pitch + 0.17
        _box(panel, (left, 0.45, pitch - 0.34, 1.5), colour, name, detail)
        panel.text(left + pitch / 2 - 0.17, 0.2, label, ha="center", va="center", color=GREY, style="italic")
        if position:
            _arrow(panel, (left - 0.34, 1.2), (left, 1.2))
    plt.show()


def storage(title: str, tensors: Mapping[str, Tensor]) -> None:
    """Which cells of which storage each of some small tensors really looks at."""
    by_storage: dict[int, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        by_storage.setdefault(tensor.untyped_storage().data_ptr(), {})[name] = tensor
    height = 0.34 * len(tensors) + 0.7 * len(by_storage)
    panel, y = _canvas(title, 8, height), height
    for number, (group, colour) in enumerate(
        zip(by_storage.values(), [BLUE, ORANGE, GREEN] * 9, strict=False)
    ):
        first = next(iter(group.values()))
        cells = first.as_strided([first.untyped_storage().nbytes() // first.element_size()], [1], 0)
        y -= 0.6
        panel.text(2.6, y + 0.21, f"storage {'ABCDEFGH'[number]}", ha="right", va="center", weight="bold")
        for index, value in enumerate(cells.tolist()):
            panel.add_patch(Rectangle((2.8 + 0.6 * index, y), 0.6, 0.42, fc=to_rgba(colour, 0.18), ec=colour))
            panel.text(3.1 + 0.6 * index, y + 0.21, f"{value:g}", ha="center", va="center")
        for name, tensor in group.items():
            y -= 0.34
            panel.text(2.6, y + 0.13, name, ha="right", va="center", family="monospace")
            positions = cells.new_tensor(range(len(cells))).as_strided(
                tensor.shape, tensor.stride(), tensor.storage_offset()
            )
            for index in positions.flatten().tolist():
                panel.add_patch(Rectangle((2.84 + 0.6 * index, y + 0.06), 0.52, 0.14, color=colour))
        y -= 0.1
    plt.show()


def processes(title: str, main: str, workers: Sequence[str]) -> None:
    """The main process and its workers, with a few lines on what each one holds."""
    panel = _canvas(title, 9, 3.1)
    _box(panel, (0.2, 0.2, 2.7, 2.7), BLUE, "main process", main)
    for position, text in enumerate(workers):
        bottom = 1.65 - 1.45 * position
        _box(panel, (6.1, bottom, 2.7, 1.25), ORANGE, f"worker {position}", text)
        for rise, label, ends, dashes in (
            (0.95, "a copy of the dataset, once", (2.9, 6.1), "--"),
            (0.55, "indices, for every batch", (2.9, 6.1), "-"),
            (0.15, "finished batches", (6.1, 2.9), "-"),
        ):
            _arrow(panel, (ends[0], bottom + rise), (ends[1], bottom + rise), dashes)
            panel.text(4.5, bottom + rise + 0.06, label, ha="center", va="bottom", size=9)
    plt.show()


def timeline(title: str, batches: Sequence[Mapping[str, Any]], changed_at: float) -> None:
    """When each batch was `made` and `used`, as (start, end) in seconds, and whether it was `stale`."""
    figure, panel = plt.subplots(figsize=(9.6, 3))
    origin = min(batch["made"][0] for batch in batches)
    lanes = 1 + max(batch["worker"] for batch in batches)
    for number, batch in enumerate(batches):
        colour, hatch, label = (ORANGE, "///", "old value") if batch["stale"] else (BLUE, "", "new value")
        for lane, (start, end) in ((batch["worker"], batch["made"]), (lanes, batch["used"])):
            left, width = 1000 * (start - origin), 1000 * (end - start)
            panel.barh(lane, width, 0.45, left, color=colour, hatch=hatch, edgecolor="white", label=label)
            panel.text(left + width / 2, lane - 0.27, str(number), ha="center", va="bottom", size=9)
    panel.axvline(1000 * (changed_at - origin), color="black", ls="--", label="the loop changes the value")
    panel.set_yticks(range(lanes + 1), [*(f"worker {lane} makes" for lane in range(lanes)), "the loop uses"])
    panel.set(xlabel="time (ms); the numbers are batches", ylim=(lanes + 0.5, -0.7))
    handles, labels = panel.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    figure.legend(once.values(), once.keys(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    plt.show()


def deal(title: str, rows: Mapping[str, Sequence[int]], xlabel: str) -> None:
    """Rows of numbered cells, such as the samples that each rank gets. Equal numbers have one shade."""
    figure, panel = plt.subplots(figsize=(8.5, 1.1 + 0.42 * len(rows)))
    largest = max(max(row) for row in rows.values()) or 1
    for y, row in enumerate(rows.values()):
        for x, value in enumerate(row):
            shade = plt.get_cmap("cividis")(value / largest)
            panel.add_patch(Rectangle((x - 0.47, y - 0.42), 0.94, 0.84, color=shade))
            panel.text(
                x, y, str(value), ha="center", va="center", color="w" if value < 0.6 * largest else "k"
            )
    columns = max(map(len, rows.values()))
    panel.set(xlabel=xlabel, xticks=range(columns), xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5))
    panel.set_yticks(range(len(rows)), list(rows))
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    figure.suptitle(title)
    plt.show()


def _canvas(title: str, width: float, height: float) -> Axes:
    figure, panel = plt.subplots(figsize=(width, height + 0.4))
    panel.set(xlim=(0, width), ylim=(0, height))
    panel.set_axis_off()
    figure.suptitle(title)
    return panel


def _box(panel: Axes, place: tuple[float, float, float, float], colour: str, name: str, detail: str) -> None:
    left, bottom, width, height = place
    outline = "round,pad=0,rounding_size=0.08"
    panel.add_patch(
        FancyBboxPatch((left, bottom), width, height, outline, fc=to_rgba(colour, 0.15), ec=colour, lw=1.5)
    )
    panel.text(left + width / 2, bottom + height - 0.23, name, ha="center", va="center", weight="bold")
    panel.text(left + width / 2, bottom + (height - 0.35) / 2, detail, ha="center", va="center", size=9.5)


def _arrow(panel: Axes, start: tuple[float, float], end: tuple[float, float], dashes: str = "-") -> None:
    panel.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "lw": 1.4, "ls": dashes})
