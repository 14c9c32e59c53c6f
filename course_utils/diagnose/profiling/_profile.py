"""The result of `profile`: the times, what they mean, and how they are shown."""

import io
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

from ..._core.system import usable_cores

_WORKER_STAGES = ("loading", "collating")


@dataclass(frozen=True, repr=False)
class Profile:
    """What `profile` returns: where an iteration's time goes. Print it, or end a notebook cell with it.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> result = cu.profile(DataLoader(torch.rand(32, 3, 8, 8), batch_size=4), batches=10, device="cpu")
        >>> result.batches, result.workers
        (10, 0)
        >>> result.bottleneck in result.milliseconds
        True
    """

    milliseconds: dict[str, float]
    """The mean time of each stage for one batch.

    The stages are `"loading"` the samples, `"collating"` them, `"waiting"` for the batch, `"copying"` it to
    the device, `"augmenting"` it and the `"step"`. The first two are missing unless the loader is a plain
    DataLoader, and the last two unless `transform` and `step` were given. Without workers, waiting is only
    what the loader takes beyond loading and collating.
    """
    first_batch: float
    """The milliseconds of waiting for the very first batch, including the start of new workers."""
    batches: int
    """How many batches the means are taken over."""
    workers: int
    """The loader's `num_workers`, or 0 if it is not a plain DataLoader."""
    device: torch.device
    """Where the batches were copied to."""
    _in_use: frozenset[str] = frozenset()
    """Those of persistent_workers, pin_memory and merge_warps that are already on."""

    @property
    def iteration(self) -> float:
        """Milliseconds from one batch to the next. What workers do overlaps the loop, and is not added."""
        return sum(self._loop_stages().values())

    @property
    def bottleneck(self) -> str:
        """The stage to shorten first, as a key of `milliseconds`."""
        loop = self._loop_stages()
        between_deliveries = sum(self._worker_stages().values())
        # A loop that waits for busy workers gains nothing from a faster step, however long the step is.
        if between_deliveries > max(self.iteration - loop["waiting"], self.iteration / 2):
            return max(_WORKER_STAGES, key=self.milliseconds.__getitem__)
        return max(loop, key=loop.__getitem__)

    @property
    def advice(self) -> str:
        """What to try in order to shorten the bottleneck, in a few sentences."""
        if self.bottleneck == "waiting" and "loading" not in self.milliseconds:
            return "Profile the plain DataLoader behind this iterable, to see what it waits for."
        if self.bottleneck == "waiting" and not self.workers:
            return "The time goes into the sampler, pinning and the loader itself. Try larger batches."
        sentences = []
        loop = self._loop_stages()
        if self.bottleneck in self._worker_stages() and loop["waiting"] < max(loop.values()):
            sentences.append("The workers set the pace, so a faster loop would only wait longer.")
        if self.bottleneck in _WORKER_STAGES and self.workers < usable_cores():
            sentences.append(f"Raise num_workers, which is {self.workers}.")
        return " ".join([*sentences, self._remedies()[self.bottleneck]])

    def _remedies(self) -> dict[str, str]:
        """Return the advice for each stage, leaving out what the user has already done."""
        less_work = "store the images smaller, or cache them decoded with cu.CachedDataset."
        collating = "Keep the samples uint8 until they are batched, and avoid Python loops in collate_fn."
        if "pipeline.collate" in self._in_use:
            collating = (
                "The pipeline runs here, and so does the decoding of a picture that was only opened. Crop "
                "first, convert to floats last, and read from cu.CachedDataset with max_side."
            )
        elif "augmenting" not in self.milliseconds:
            less_work += " Move the augmentation to whole batches, with collate_fn=pipeline.collate."
        send = "Send" if "persistent_workers" in self._in_use else "Use persistent_workers=True, and send"
        pin = "" if "pin_memory" in self._in_use else " On CUDA, use pin_memory=True."
        merge = (
            "" if "merge_warps" in self._in_use else ", and use course_utils.augment with merge_warps=True"
        )
        return {
            "loading": f"Do less for each sample: {less_work}",
            "collating": collating,
            "waiting": "The time goes into starting epochs and handing batches over, not into making them. "
            f"{send} a few large uint8 tensors, not many small ones or floats.",
            "copying": f"Send uint8 and convert on the device.{pin}",
            "augmenting": f"Crop early, so that later steps see fewer pixels{merge}. "
            "If the workers have time to spare, give the augmentation to them.",
            "step": "Faster loading will gain little. Look at the model: mixed precision, torch.compile, "
            "or a larger batch.",
        }

    def _loop_stages(self) -> dict[str, float]:
        """Return the milliseconds of the stages that run in the main process."""
        return {name: ms for name, ms in self.milliseconds.items() if name not in self._worker_stages()}

    def _worker_stages(self) -> dict[str, float]:
        """Return the milliseconds of the stages that run in workers, divided by the number of workers."""
        if not self.workers:
            return {}
        return {name: self.milliseconds[name] / self.workers for name in _WORKER_STAGES}

    def __repr__(self) -> str:
        lines = [f"Mean of {self.batches} batches, device: {self.device}", ""]
        for name, ms in self.milliseconds.items():
            note = f"{ms / (self.iteration or 1):4.0%} of the loop"
            if name in self._worker_stages():
                note = f"  in a worker, {self.workers} at a time"
            lines.append(f"{name:<12}{ms:9.2f} ms  {note}")
        lines.append(f"{'iteration':<12}{self.iteration:9.2f} ms")
        if self.workers:
            start = "to start the workers"
            if "persistent_workers" in self._in_use:
                start = "to start new workers, which yours do only once"
            lines.append(f"{'first batch':<12}{self.first_batch:9.2f} ms    {start}; left out above")
        return "\n".join([*lines, "", f"Bottleneck: {self.bottleneck}.", *textwrap.wrap(self.advice, 90)])

    def plot(self) -> Any:
        """Return a bar chart of the times as a `Figure`, which `savefig` saves. It needs matplotlib."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError("The plot needs matplotlib: pip install matplotlib") from error
        shown = self._worker_stages() | self._loop_stages()
        figure = Figure(figsize=(8, 1.5 + 0.34 * len(shown)), layout="constrained")
        axes = figure.subplots()
        start = 0.0
        for row, (name, ms) in enumerate(shown.items()):
            if self.workers and name == "waiting":  # the loop runs at the same time as the workers
                start = 0
            style = {"color": "#D55E00", "hatch": "//"} if name == self.bottleneck else {"color": "#0072B2"}
            bar = axes.barh(row, ms, 0.6, start, edgecolor="white", lw=0, **style)  # type: ignore[arg-type]
            axes.bar_label(bar, [f"{ms:.1f}"], padding=4)
            start += ms
        divided = f" ÷ {self.workers} workers" if self.workers > 1 else ""
        axes.set_yticks(range(len(shown)), [x + divided if x in _WORKER_STAGES else x for x in shown])
        if self.workers:
            axes.axhline(len(_WORKER_STAGES) - 0.5, color="0.6", lw=0.8, ls="--")
        axes.set(xlabel="milliseconds for each batch", ylim=(len(shown) - 0.5, -0.5))
        axes.set_xlim(0, 1.12 * max(self.iteration, sum(self._worker_stages().values()), 1e-3))
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"One iteration takes {self.iteration:.1f} ms. Bottleneck: {self.bottleneck}")
        return figure

    def _ipython_display_(self) -> None:
        from IPython.display import Image, display

        try:
            png = io.BytesIO()
            self.plot().savefig(png, format="png")
            display(Image(png.getvalue()))
        except ImportError:
            pass  # without matplotlib, the printed table is enough
        print(self)
