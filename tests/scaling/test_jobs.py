"""Real two-process jobs. Each runs its recipe from the docs, and then looks closer.

Starting a job takes longer than anything that runs in it, so one job makes several checks.
"""

import json
import re
import textwrap

import pytest
import torch
from support import ROOT

from course_utils import lab

pytestmark = pytest.mark.slow

START, TORCH, LIGHTNING, ACCELERATE = re.findall(
    r"^```py\n(.*?)^```", (ROOT / "docs/distributed.md").read_text("utf-8"), re.MULTILINE | re.DOTALL
)
RECORDING = """
import json, os
torch.manual_seed(int(os.environ["RANK"]))
data = cu.ScaledDataset([(torch.zeros(3, 4, 4), k) for k in range(37)], 32, 1, lambda s: (*s, torch.rand(())))

def make(inner, constant_pixels, **options):
    sampler = cu.ScaledBatchSampler(inner, 4, False, (0.75, 1.25), constant_pixels=constant_pixels, **options)
    return DataLoader(data, batch_sampler=sampler, collate_fn=cu.collate)

def note(batch):
    return batch[0].shape[-1], batch[1].tolist(), batch[2].tolist()

runs = []
"""
END = """
print(json.dumps(runs))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def script(*parts):
    """Join the parts under a main guard, so that a spawned worker does not run them again."""
    return 'if __name__ == "__main__":\n' + textwrap.indent("".join(parts), "    ")


def launch(*parts, arguments=()):
    """Return, for each run of the job and each of its epochs, the two ranks' batches."""
    printed = lab.torchrun(script(*parts, END), *arguments)
    ranks = [json.loads(text.splitlines()[-1]) for text in printed]
    return [list(zip(*run, strict=True)) for run in zip(*ranks, strict=True)]


def assert_sound(epochs, same_scale):
    for first, second in epochs:
        assert len(first) == len(second)
        assert {index for _, indices, _ in first + second for index in indices} == set(range(37))
        sides = {side for side, _, _ in first + second}
        assert len(sides) > 2 and min(sides) >= 24 and max(sides) <= 40
        if same_scale:
            assert [batch[0] for batch in first] == [batch[0] for batch in second]
            assert len({draw for _, _, draws in first + second for draw in draws}) == 38
    for part in range(3):
        assert [batch[part] for batch in epochs[0][0]] != [batch[part] for batch in epochs[1][0]]


TRAINING = """
import os, pathlib, signal, sys
import torch
from torch.utils.data import DataLoader, DistributedSampler
import course_utils as cu

def train(folder, name, workers, kill_at=None):
    torch.manual_seed(0)
    data = cu.ScaledDataset(torch.rand(37, 3, 9, 9), 16, 2, cu.augment.GaussianNoise())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 3))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    sampler = cu.ScaledBatchSampler(DistributedSampler(data), 3, False, (0.7, 1.4), constant_pixels=True)
    loader = DataLoader(data, batch_sampler=sampler, num_workers=workers, collate_fn=cu.collate)
    parts, file, start, done = (model, optimizer, sampler), folder / name, 0, 0
    if file.exists():
        for part, state in zip(parts, torch.load(file, weights_only=True)):
            part.load_state_dict(state)
        start, done = state["epoch"], state["consumed"]
    torch.distributed.barrier()
    for epoch in range(start, 3):
        for consumed, images in enumerate(loader, done + 1):
            optimizer.zero_grad()
            model(images).square().mean().backward()
            optimizer.step()
            if torch.distributed.get_rank() == 0:
                torch.save([model.state_dict(), optimizer.state_dict(), sampler.state_dict(consumed)], file)
                if (epoch, consumed) == kill_at:
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        done = 0

folder = pathlib.Path(sys.argv[1])
"""


def test_torch_distributed_and_resuming_a_killed_job(tmp_path):
    first_job = """
torch.distributed.init_process_group("gloo")
train(folder, "whole", 0)
train(folder, "broken", 2, kill_at=(1, 2))
"""
    with pytest.raises(RuntimeError, match="exit code"):
        lab.torchrun(script(TRAINING, first_job), tmp_path)
    state = torch.load(tmp_path / "broken")[2]
    assert (state["epoch"], state["consumed"]) == (1, 2)

    second_job = """
for constant_pixels in (False, True):
    loader = make(DistributedSampler(data), constant_pixels)
    runs.append([[note(batch) for batch in loader] for _ in range(2)])
loader = make(torch.utils.data.WeightedRandomSampler([1] * 37, 16), False)
runs.append([[note(batch) for batch in loader]])
train(folder, "broken", 1)
"""
    parts = START, TORCH, RECORDING, TRAINING, second_job
    fixed_size, constant_pixels, (weighted,) = launch(*parts, arguments=[tmp_path])
    for (side, indices, _), (other_side, other_indices, _) in zip(*weighted, strict=True):
        assert side == other_side and indices != other_indices
    assert_sound(fixed_size, same_scale=True)
    assert_sound(constant_pixels, same_scale=True)
    whole, resumed = (torch.load(tmp_path / name)[0] for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


# Lightning must see the sampler's arguments even if the class is first imported inside its dataloader hook.
IMPORT_INSIDE_THE_HOOK = """
import sys
from lightning.fabric.utilities.data import _replace_dunder_methods
from lightning.pytorch.utilities.data import _update_dataloader
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
import course_utils as cu

assert "course_utils.scaling" not in sys.modules
with _replace_dunder_methods(DataLoader, "dataset"), _replace_dunder_methods(BatchSampler):
    loader = DataLoader(range(9), batch_sampler=cu.ScaledBatchSampler(range(9), 4, False, (1, 2), seed=7))
rebuilt = _update_dataloader(loader, DistributedSampler(range(9), 2, 1)).batch_sampler
assert (rebuilt.scale_range, rebuilt.seed, rebuilt.sampler.rank) == ((1, 2), 7, 1)
"""


def test_lightning():
    job = """
class Recording(Module):
    def train_dataloader(self):
        return make(RandomSampler(data), True, seed=7)

    def training_step(self, batch):
        assert self.trainer.train_dataloader.batch_sampler.seed == 7
        runs[0][self.current_epoch].append(note(batch))
        return super().training_step(batch[0])

runs.append([[], [], []])
options["max_epochs"] = 3
trainer = lambda: lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **options)
trainer().fit(Recording())
try:
    trainer().fit(Module(), make(RandomSampler(data), False))
    raise SystemExit("a sampler from outside the hook was accepted")
except TypeError as error:
    assert "scale_range" in str(error), error
"""
    (run,) = launch(IMPORT_INSIDE_THE_HOOK, START, LIGHTNING, RECORDING, job)
    assert_sound(run, same_scale=True)


def test_accelerate():
    job = """
for constant_pixels in (False, True):
    loader = accelerator.prepare(make(RandomSampler(data), constant_pixels))
    runs.append([[note(batch) for batch in loader] for _ in range(2)])
    assert len(loader) == len(runs[-1][0])
    loader.set_epoch(0)
    assert [note(batch) for batch in loader] == runs[-1][0]
try:
    list(accelerator.prepare(make(DistributedSampler(data), False)))
    raise SystemExit("sharding twice was accepted")
except ValueError as error:
    assert "shards the batches itself" in str(error), error
"""
    fixed_size, constant_pixels = launch(START, ACCELERATE, RECORDING, job)
    assert_sound(fixed_size, same_scale=False)
    assert_sound(constant_pixels, same_scale=False)
