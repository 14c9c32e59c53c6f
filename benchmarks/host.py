"""The host's share of a call on a GPU, and the work that it gives the device. It needs Triton, but no GPU.

The batches lie on the meta device, and kernels are counted and not launched. So the times leave out
Triton's launcher, the pinning of memory and the driver.
"""

import argparse
import importlib
import importlib.util
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import tv_tensors

import course_utils as cu
from course_utils import augment as T
from course_utils._core.tree import leaves

from . import workloads
from .augment import add_rounds_option, race


class DeviceWork(TorchDispatchMode):
    """Counts all that torch does on the meta device. Reading a value back from there would raise."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.copies = self.blocking = self.bytes = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        made = [x for _, x in leaves(result) if torch.is_tensor(x) and x.is_meta]
        sent = [x for _, x in leaves(arguments) if torch.is_tensor(x) and x.is_cpu and x.ndim]
        if function is torch.ops.aten.lift_fresh.default:  # a tensor that is made from Python's numbers
            sent = made
        if made and sent:
            self.copies += 1
            self.blocking += 0 if (options or {}).get("non_blocking") else 1
            self.bytes += sum(x.nbytes for x in sent)
        elif made and not function.is_view:
            self.operations[function.__name__] += 1
        return result


def other_checkout(root: Path) -> Any:
    """Import the `augment` of another version under another name, so that both can take turns."""
    spec: Any = importlib.util.spec_from_file_location(
        "course_utils.other", root / "course_utils/__init__.py"
    )
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return importlib.import_module("course_utils.other.augment")


def images(count: int, side: int) -> torch.Tensor:
    return torch.empty(count, 3, side, side, dtype=torch.uint8, device="meta")


def main_call(module: Any, work: workloads.Workload) -> Callable[[], Any]:
    steps, finish = workloads.v2_style(module, work)
    batch = images(work.count, work.side)
    masks = [tv_tensors.Mask(batch[:, 0])] if work.mask else []
    return partial(module.Compose(steps + finish, merge_warps=work.merge_warps), batch, *masks)


def further_calls() -> dict[str, Callable[[], Any]]:
    """Calls on 256 images of 224 px whose work could grow with the batch."""
    batch = images(256, 224)
    boxes = [torch.tensor([[8.0, 8, 99, 99]]).repeat(1 + row % 7, 1) for row in range(256)]
    targets = {
        "boxes": [tv_tensors.BoundingBoxes(each, format="XYXY", canvas_size=(224, 224)) for each in boxes],
        "labels": [torch.arange(len(each)) for each in boxes],
    }
    on_the_host = torch.empty_like(batch, device="cpu"), targets
    detection = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip()])
    return {
        "`to_device`, with boxes and labels": partial(cu.to_device, on_the_host, "meta", non_blocking=True),
        "resized crop, flip, with boxes and labels": partial(detection, cu.to_device(on_the_host, "meta")),
        "AugMix": partial(T.AugMix(), batch),
        "perspective": partial(T.RandomPerspective(), batch),
        "elastic": partial(T.ElasticTransform(), batch),
    }


def counts(call: Callable[[], Any], launches: Counter[str]) -> str:
    launches.clear()
    with DeviceWork() as work:
        call()
    others = sum(count for name, count in work.operations.items() if "empty" not in name)
    return f"{launches.total()} | {others} | {work.copies} | {work.blocking} | {work.bytes / 1000:,.0f} kB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="a checkout of another version")
    add_rounds_option(parser, default=101)
    options = parser.parse_args()
    if importlib.util.find_spec("triton") is None:
        parser.error("Triton is not installed")
    if options.against and not (options.against / "course_utils/augment").is_dir():
        parser.error(f"{options.against} holds no course_utils/augment")
    torch.set_num_threads(1)
    modules = [T, other_checkout(options.against)] if options.against else [T]
    launches: Counter[str] = Counter()

    def count_launch(kernel: Any, *arguments: Any, **settings: Any) -> None:
        launches[kernel.__name__] += 1

    mock.patch("triton.JITFunction.run", count_launch).start()
    for module in modules:
        mock.patch(f"{module.__name__}.backends._on_gpu", lambda planes: planes.is_meta).start()
    rows = {}
    for work in workloads.MAIN + workloads.FURTHER:
        work = replace(work, count=4096 if work.side == 32 else 256)
        rows[f"{work.name}, {work.count:,} × {work.side} px"] = [main_call(each, work) for each in modules]
    rows |= {name: [call] for name, call in further_calls().items()}

    print("| Workload | Host | The other version | Ratio | Kernels | torch's | Copies | Blocking | Copied |")
    print("|---" * 9 + "|")
    ratios = []
    for name, calls in rows.items():
        for call in calls:
            call()  # makes the plan
        ours, *other = race({str(k): [call] for k, call in enumerate(calls)}, options.rounds).values()
        ratios += [taken / ours for taken in other]
        against = f"{1000 * other[0]:.2f} ms | {ratios[-1]:.1f}×" if other else " | "
        print(f"| {name} | {1000 * ours:.2f} ms | {against} | {counts(calls[0], launches)} |", flush=True)
    if ratios:
        print(f"\nGeometric mean of the first five: {statistics.geometric_mean(ratios[:5]):.1f}×")


if __name__ == "__main__":
    main()
