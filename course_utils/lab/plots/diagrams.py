"""Diagrams of mechanisms: the loader, shared storage, processes and the prefetch timeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch, Rectangle
from torch import Tensor

from ..._viewing.colours import BLUE, GREEN, ORANGE
from .style import GREY

__all__ = ["ddp_step", "number_grid", "processes", "stages", "storage", "timeline"]

_LOCATIONS = {"main": ("main process", BLUE), "worker": ("worker process", ORANGE), "device": ("GPU", GREEN)}
_STORAGE_COLOURS = [BLUE, ORANGE, GREEN]


def stages(title: str, *boxes: tuple[str, str, str]) -> None:
    """Draw a pipeline as a chain of boxes, coloured by where each stage runs.

    Args:
        title: The figure's title.
        *boxes: For each stage, `(location, name, detail)`. The location is `"main"`, `"worker"` or
            `"device"`. It is written under the box only if the stages run in different places.

    Example:
        >>> from course_utils import lab
        >>> boxes = [("worker", "read", "one sample"), ("device", "augment", "a whole batch")]
        >>> " -> ".join(name for _, name, _ in boxes)
        'read -> augment'
        >>> lab.diagrams.stages("Where each stage runs", *boxes)
    """
    axes = _canvas(title, 10, 2.1)
    pitch = 10 / len(boxes)
    places_differ = len({location for location, _, _ in boxes}) > 1
    axes.set_ylim(0 if places_differ else 0.3)
    for position, (location, name, detail) in enumerate(boxes):
        label, colour = _LOCATIONS[location]
        left = position * pitch + 0.17
        _box(axes, (left, 0.45, pitch - 0.34, 1.5), colour, name, detail)
        if places_differ:
            axes.text(left + pitch / 2 - 0.17, 0.2, label, ha="center", va="center", c=GREY, style="italic")
        if position > 0:
            _arrow(axes, (left - 0.34, 1.2), (left, 1.2))
    plt.show()


def storage(title: str, tensors: Mapping[str, Tensor]) -> None:
    """Draw the storages behind some small tensors, and mark the cells that each tensor uses.

    Args:
        title: The figure's title.
        tensors: The tensors, by name. Those that share a storage are drawn together.

    Example:
        >>> import torch
        >>> from course_utils import lab
        >>> x = torch.arange(6)
        >>> x[1::2]
        tensor([1, 3, 5])
        >>> lab.diagrams.storage("A view and a copy", {"x": x, "x[1::2]": x[1::2], "x.clone()": x.clone()})
    """
    by_storage: dict[int, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        by_storage.setdefault(tensor.untyped_storage().data_ptr(), {})[name] = tensor
    height = 0.34 * len(tensors) + 0.7 * len(by_storage)
    axes = _canvas(title, 8, height)
    y = height
    for number, group in enumerate(by_storage.values()):
        colour = _STORAGE_COLOURS[number % len(_STORAGE_COLOURS)]
        first = next(iter(group.values()))
        cell_count = first.untyped_storage().nbytes() // first.element_size()
        cells = first.as_strided([cell_count], [1], 0)
        y -= 0.6
        axes.text(2.6, y + 0.21, f"storage {'ABCDEFGH'[number]}", ha="right", va="center", weight="bold")
        for index, value in enumerate(cells.tolist()):
            axes.add_patch(Rectangle((2.8 + 0.6 * index, y), 0.6, 0.42, fc=to_rgba(colour, 0.18), ec=colour))
            axes.text(3.1 + 0.6 * index, y + 0.21, f"{value:g}", ha="center", va="center")
        for name, tensor in group.items():
            y -= 0.34
            axes.text(2.6, y + 0.13, name, ha="right", va="center", family="monospace")
            indices = cells.new_tensor(range(cell_count))
            used = indices.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            for index in used.flatten().tolist():
                axes.add_patch(Rectangle((2.84 + 0.6 * index, y + 0.06), 0.52, 0.14, color=colour))
        y -= 0.1
    plt.show()


def processes(title: str, main: str, workers: Sequence[str]) -> None:
    """Draw the main process, its workers and what travels between them.

    Args:
        title: The figure's title.
        main: A few lines on what the main process holds.
        workers: The same for each worker. There is room for two.

    Example:
        >>> from course_utils import lab
        >>> workers = 2 * ["scale = 1.0"]
        >>> workers
        ['scale = 1.0', 'scale = 1.0']
        >>> lab.diagrams.processes("The workers keep the old value", "scale = 0.5", workers)
    """
    axes = _canvas(title, 9, 3.1)
    _box(axes, (0.2, 0.2, 2.7, 2.7), BLUE, "main process", main)
    for position, text in enumerate(workers):
        bottom = 1.65 - 1.45 * position
        _box(axes, (6.1, bottom, 2.7, 1.25), ORANGE, f"worker {position}", text)
        for rise, label, start, end, dashes in (
            (0.95, "a copy of the dataset, once", 2.9, 6.1, "--"),
            (0.55, "indices, for every batch", 2.9, 6.1, "-"),
            (0.15, "finished batches", 6.1, 2.9, "-"),
        ):
            _arrow(axes, (start, bottom + rise), (end, bottom + rise), dashes)
            axes.text(4.5, bottom + rise + 0.06, label, ha="center", va="bottom", size=9)
    plt.show()


def timeline(title: str, batches: Sequence[Mapping[str, Any]], changed_at: float) -> None:
    """Draw when the workers made each batch, and when the training loop used it.

    Args:
        title: The figure's title.
        batches: For each batch, a dict of the `"worker"` that made it, when it was `"made"` and `"used"`,
            both as `(start, end)` in seconds, and whether it is `"stale"`, that is, made with the old value.
        changed_at: When the loop changed the value, on the same clock.

    Example:
        >>> from course_utils import lab
        >>> batches = [
        ...     {"worker": 0, "made": (t, t + 1), "used": (t + 1, t + 2), "stale": t < 1.5}
        ...     for t in range(3)
        ... ]
        >>> [batch["stale"] for batch in batches]
        [True, True, False]
        >>> lab.diagrams.timeline("Prefetched batches are stale", batches, changed_at=1.5)
    """
    figure, axes = plt.subplots(figsize=(9.6, 3))
    origin = min(batch["made"][0] for batch in batches)
    workers = 1 + max(batch["worker"] for batch in batches)
    loop_row = workers  # below the workers' rows
    for number, batch in enumerate(batches):
        style: dict[str, Any]
        if batch["stale"]:
            style = {"color": ORANGE, "hatch": "///", "label": "old value"}
        else:
            style = {"color": BLUE, "hatch": "", "label": "new value"}
        for row, (start, end) in ((batch["worker"], batch["made"]), (loop_row, batch["used"])):
            left = 1000 * (start - origin)
            width = 1000 * (end - start)
            axes.barh(row, width, 0.45, left, edgecolor="white", **style)
            axes.text(left + width / 2, row - 0.27, str(number), ha="center", va="bottom", size=9)
    axes.axvline(1000 * (changed_at - origin), color="black", ls="--", label="the loop changes the value")
    worker_names = [f"worker {worker} makes" for worker in range(workers)]
    axes.set_yticks(range(workers + 1), [*worker_names, "the loop uses"])
    axes.set(xlabel="time (ms); the numbers are batches", ylim=(loop_row + 0.5, -0.7))
    handles, labels = axes.get_legend_handles_labels()
    by_label = dict(zip(labels, handles, strict=True))  # so that the legend lists each label once
    figure.legend(by_label.values(), by_label.keys(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    plt.show()


def ddp_step(title: str, gradients: Sequence[float]) -> None:
    """Draw one training step under DDP, with a row for each rank and the all-reduce that joins the rows.

    Args:
        title: The figure's title.
        gradients: For each rank, the gradient of its own batch.

    Example:
        >>> from course_utils import lab
        >>> gradients = [1.0, 2.0]
        >>> sum(gradients) / len(gradients)
        1.5
        >>> lab.diagrams.ddp_step("One step on two ranks", gradients)
    """
    height = 1.2 * len(gradients)
    axes = _canvas(title, 10, height)
    average = sum(gradients) / len(gradients)
    detail = f"waits for every rank,\nthen gives each\nthe average: {average:g}"
    _box(axes, (5.7, 0.1, 1.9, height - 0.2), ORANGE, "all-reduce", detail)
    for rank, gradient in enumerate(gradients):
        bottom = height - 1.2 * rank - 1.1
        middle = bottom + 0.5
        axes.text(0.75, middle, f"rank {rank}", ha="right", va="center", weight="bold")
        _box(axes, (0.9, bottom, 1.7, 1), BLUE, "load", f"a batch from\nshard {rank}")
        _box(axes, (3.0, bottom, 2.3, 1), BLUE, "forward, backward", f"its own gradient: {gradient:g}")
        _box(axes, (8.0, bottom, 1.9, 1), BLUE, "optimiser step", f"with gradient {average:g}")
        for left in (2.6, 5.3, 7.6):
            _arrow(axes, (left, middle), (left + 0.4, middle))
    plt.show()


def number_grid(title: str, rows: Mapping[str, Sequence[int]], xlabel: str) -> None:
    """Draw rows of numbered cells, such as the samples that each rank gets.

    Args:
        title: The figure's title.
        rows: The numbers in each row, by the row's name. Equal numbers have the same shade.
        xlabel: What the columns count.

    Example:
        >>> from course_utils import lab
        >>> shards = {f"rank {rank}": list(range(rank, 5, 2)) for rank in range(2)}
        >>> shards
        {'rank 0': [0, 2, 4], 'rank 1': [1, 3]}
        >>> lab.diagrams.number_grid("Five samples on two ranks", shards, "step")
    """
    figure, axes = plt.subplots(figsize=(8.5, 1.1 + 0.42 * len(rows)))
    largest = max(max(row) for row in rows.values()) or 1
    for y, row in enumerate(rows.values()):
        for x, value in enumerate(row):
            shade = plt.get_cmap("cividis")(value / largest)
            axes.add_patch(Rectangle((x - 0.47, y - 0.42), 0.94, 0.84, color=shade))
            text_colour = "white" if value < 0.6 * largest else "black"
            axes.text(x, y, str(value), ha="center", va="center", color=text_colour)
    columns = max(map(len, rows.values()))
    axes.set(xlabel=xlabel, xticks=range(columns), xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title)
    plt.show()


def _canvas(title: str, width: float, height: float) -> Axes:
    figure, axes = plt.subplots(figsize=(width, height + 0.4))
    axes.set(xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()
    figure.suptitle(title)
    return axes


def _box(axes: Axes, bounds: tuple[float, float, float, float], colour: str, name: str, detail: str) -> None:
    left, bottom, width, height = bounds
    outline = "round,pad=0,rounding_size=0.08"
    axes.add_patch(
        FancyBboxPatch((left, bottom), width, height, outline, fc=to_rgba(colour, 0.15), ec=colour, lw=1.5)
    )
    axes.text(left + width / 2, bottom + height - 0.23, name, ha="center", va="center", weight="bold")
    axes.text(left + width / 2, bottom + (height - 0.35) / 2, detail, ha="center", va="center", size=9.5)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], dashes: str = "-") -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "lw": 1.4, "ls": dashes})
