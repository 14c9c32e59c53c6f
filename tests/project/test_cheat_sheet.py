"""The code on the cheat sheet, read from the page and run. A row is known by its first column."""

import random
import re
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset, get_worker_info
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab
from course_utils._encoded import is_encoded

PAGE = (ROOT / "docs/cheat-sheet.md").read_text(encoding="utf-8")
ROWS = [line.strip("| ").split(" | ") for line in PAGE.splitlines() if "](../notebooks/" in line]
CODE = {row[0]: re.findall(r"`(.+?)`", row[-2]) for row in ROWS if "`" in row[-2]}
IMPORTS = {
    "torch": torch,
    "np": np,
    "cu": cu,
    "F": nn.functional,
    "DataLoader": DataLoader,
    "Subset": Subset,
    "DistributedSampler": DistributedSampler,
}
TRIALS = {}


def row(first_column):
    """Register a function that tries the pieces of code in this row, which it gets as arguments."""
    return lambda trial: TRIALS.setdefault(first_column, trial)


def value(expression, **names):
    return eval(expression, IMPORTS | names)


def run(statements, **names):
    names = IMPORTS | names
    exec(statements, names)
    return SimpleNamespace(**names)


class Calls:
    """A dataset whose sample is what a function returns."""

    def __init__(self, function, length=4):
        self.function = function
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, key):
        return self.function(self, key)


def two_workers(dataset, **options):
    return DataLoader(cu.portable(dataset), batch_size=None, num_workers=2, **options)


@row("The image is scrambled")
def _(code):
    image = torch.rand(3, 4, 5)
    assert torch.equal(value(code, image=image)[1, 2], image[:, 1, 2])


@row("The validation loss is unsteady")
def _(evaluate, train):
    model = nn.Dropout()
    ones = torch.ones(100)
    run(evaluate, model=model)
    assert torch.equal(model(ones), model(ones))
    run(train, model=model)
    assert not torch.equal(model(ones), model(ones))


@row("Validation images are augmented")
def _(code):
    assert list(value(code, unaugmented=[5, 6, 7], valid_indices=[2, 0])) == [7, 5]


@row("Memory grows with each batch")
def _(code):
    loss = torch.tensor(2.0, requires_grad=True) * 1
    total = run(code, total=1.0, loss=loss, targets=torch.zeros(3)).total
    assert isinstance(total, float) and total == 7


@row("Samples decay each epoch")
def _(code):
    images = torch.ones(2, 3)
    run(code, images=images, index=0).image.zero_()
    assert images.all()


@row("A swap or a shuffle loses rows")
def _(swap, shuffle):
    a = torch.arange(20).view(10, 2)
    assert run(swap, a=a.clone(), i=0, j=1).a[:2].tolist() == [[2, 3], [0, 1]]
    shuffled = value(shuffle, a=a).tolist()
    assert shuffled != a.tolist() and sorted(shuffled) == a.tolist()


@row("A pretrained model does badly")
def _(code):
    import timm

    model = timm.create_model("test_vit")  # its size is 160, and its mean and deviation are 0.5
    result = value(code, timm=timm, model=model)(Image.new("RGB", (60, 40), "white"))
    assert torch.equal(result, torch.ones(3, 160, 160))


@row("A model is worse behind a camera")
def _(code):
    frame = np.array([[[1, 2, 3], [4, 5, 6]]], dtype=np.uint8)
    assert value(code, Image=Image, frame=frame).getpixel((0, 0)) == (3, 2, 1)


@row("Flips make keypoints worse")
def _(code):
    points = torch.tensor([[7.0, 2.0], [1.0, 3.0], [4.0, 5.0]])
    layout = cu.KeypointLayout(["left_eye", "right_eye", "nose"])
    mirrored = torch.stack([9 - points[:, 0], points[:, 1]], dim=1)
    flipped = run(code, points=mirrored, partners=[1, 0, 2]).points
    assert torch.equal(flipped, cu.flip_keypoints(points, 10, layout))


@row("The loss is NaN")
def _(select, subtract):
    output = torch.zeros(2, requires_grad=True)
    target = torch.tensor([3.0, torch.nan])
    known = run(select, target=target).known
    value(subtract, output=output, target=target, known=known).square().mean().backward()
    assert output.grad.tolist() == [-6, 0]


@row("Patches have the wrong labels")
def _(fold, repeat):
    labels = torch.tensor([4, 9])
    patches = labels.view(2, 1, 1).expand(2, 3, 1)  # each patch holds its image's label
    assert torch.equal(value(fold, patches=patches)[:, 0], value(repeat, labels=labels, count=3))


@row("A change to the dataset is ignored")
def _(share, change):
    scale = run(share).scale
    dataset = Calls(lambda self, _: self.scale.item())
    dataset.scale = scale
    loader = two_workers(dataset, persistent_workers=True)
    assert set(loader) == {1}
    run(change, scale=scale)
    assert set(loader) == {2}


@row("Random values repeat")
def _(argument, reseed):
    dataset = Calls(lambda self, _: self.rng.random())
    dataset.rng = np.random.default_rng(0)
    assert len(set(two_workers(dataset))) == 2
    start = cu.portable(lambda _: exec(reseed, {"np": np, "info": get_worker_info()}))
    assert len(set(two_workers(dataset, **{argument: start}))) == 4


@row("A stream arrives twice")
def _(code):
    shards = [value(code, items=range(7), info=SimpleNamespace(id=n, num_workers=3)) for n in range(3)]
    assert sorted(item for shard in shards for item in shard) == list(range(7))


@row("Workers use more and more memory")
def _(code):
    paths = run(code, paths=["a.png", "long/b.png"]).paths
    assert not paths.dtype.hasobject and paths[1] == "long/b.png"


@row("Random sizes cannot be stacked")
def _(code):
    batches = [value(code, indices=[0, 1], scale=scale) for scale in (2, 3)]
    loader = DataLoader(Calls(lambda _, key: torch.zeros(key[1])), batch_sampler=batches)
    assert [batch.shape for batch in loader] == [(2, 2), (2, 3)]


@row("A mask has new classes, or is shifted")
def _(code):
    resized = value(code, masks=torch.arange(16).view(1, 1, 1, 16), size=(1, 4))
    assert resized.dtype == torch.long and resized.flatten().tolist() == [2, 6, 10, 14]


@row("Flow or disparity is wrong after a resize")
def _(across, down, first_channel):
    flow = torch.ones(2, 2, 4)
    run(f"{across}; {down}", flow=flow, w=8, h=8, new_w=4, new_h=2)
    sample = torch.rand(3, 8, 8), cu.Flow(torch.ones(2, 8, 8)), cu.Disparity(torch.ones(1, 8, 8))
    _, resized_flow, resized_disparity = cu.augment.Resize((2, 4))(sample)
    assert torch.allclose(flow, resized_flow)
    assert torch.allclose(value(first_channel, flow=flow), resized_disparity)


@row("A flipped stereo pair does not match")
def _(code):
    left = torch.rand(3, 10)
    flipped = run(code, left=left, right=left.roll(-2, -1))  # a disparity of 2
    assert torch.equal(flipped.left[:, 2:], flipped.right[:, :-2])


@row("A whole batch gets one augmentation")
def _(code):
    assert value(code, images=torch.ones(8, 3, 2, 2), B=8).unique().numel() == 8


@row("A GPU time is too good to be true")
def _(code):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.rand(4096, 4096, device="cuda").matrix_power(8)
    run(code)
    assert torch.cuda.current_stream().query()


@row("The GPU waits for data")
def _(code):
    images = value(code, images=torch.tensor([0, 255], dtype=torch.uint8), device=cu.default_device())
    assert images.dtype == torch.float32 and images.tolist() == pytest.approx([0, 1])


@row("Large photographs load slowly")
def _(code):
    with tempfile.TemporaryDirectory() as folder:
        image, _ = value(code, ImageFolder=ImageFolder, root=lab.photo_folder(folder, 4))[0]
        assert is_encoded(image) and cu.augment.Resize((8, 8))(image).shape == (3, 8, 8)


@row("Workers cannot keep up")
def _(code):
    reads = []
    files = Calls(lambda _, index: reads.append(index) or torch.full((3, 2, 2), index))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        cached = run(code, files=files, folder=folder).cached
        reads.clear()
        assert [image.unique().item() for image in cached] == [0, 1, 2, 3]
        assert reads == []


@row("Crops repeat in every epoch")
def _(code):
    cached = [torch.rand(3, 20 + index, 30) for index in range(4)]
    loader = value(code, cached=cached, pipeline=cu.augment.RandomResizedCrop(8))
    crops = torch.cat([*loader, *loader])
    assert crops.unique(dim=0).shape == (8, 3, 8, 8)


@row("Each DDP epoch has the same order")
def _(code):
    sampler = DistributedSampler(range(20), 2, 0)
    first = list(sampler)
    assert list(sampler) == first
    run(code, sampler=sampler, epoch=1)
    assert list(sampler) != first


@row("DDP hangs at the end of an epoch")
def _(code):
    shards = [list(value(code, dataset=range(7), ranks=2, rank=rank)) for rank in range(2)]
    assert len(shards[0]) == len(shards[1]) and set(shards[0] + shards[1]) == set(range(7))


@row("A stream trains badly, despite its buffer")
def _(code):
    labels = run(code, random=random.Random(0), samples=sorted(list(range(4)) * 50)).samples
    assert all(len(set(labels[start : start + 50])) == 4 for start in range(0, 200, 50))


@row("Ranks read the same shards")
def _(code):
    workers = [SimpleNamespace(id=n, num_workers=3) for n in range(3)]
    parts = [value(code, shards=range(13), rank=n, ranks=2, info=info) for n in (0, 1) for info in workers]
    assert sorted(shard for part in parts for shard in part) == list(range(13))


@row("A resumed run skips samples")
def _(code):
    assert value(code, batches=[[0, 1], [2, 3], [4]], done=2) == [[4]]


@row("Some samples are never seen")
def _(code, argument):
    epochs = torch.stack([value(code, count=5, kept=4) for _ in range(30)])
    assert epochs.shape == (30, 4) and epochs.unique().tolist() == [0, 1, 2, 3, 4]
    assert sum(map(len, DataLoader(range(5), 4, **{argument: False}))) == 5


@row("A weighted sampler repeats a few samples")
def _(code):
    assert run(code, labels=torch.tensor([2, 0, 2, 2, 2])).weights.tolist() == [0.25, 1, 0.25, 0.25, 0.25]


@row("The score is too good to be true")
def _(code):
    chosen = run(code, groups=torch.tensor([7, 3, 7, 5]), training_groups=torch.tensor([5, 7])).in_training
    assert chosen.tolist() == [True, False, True, True]


@row("Flipped boxes have a negative width")
def _(code):
    flipped = run(code, boxes=torch.tensor([[1, 2, 4, 5]]), W=10).boxes
    assert flipped.tolist() == [[6, 2, 9, 5]]


@row("Cropped objects have wrong labels")
def _(code):
    kept = run(code, boxes=torch.eye(4), labels=torch.arange(4), keep=torch.tensor([0, 1, 0, 1]).bool())
    assert kept.boxes.argmax(dim=1).tolist() == kept.labels.tolist() == [1, 3]


@row("The loss of an epoch, from each batch's mean loss and size")
def _(code):
    each = torch.rand(7)
    losses = torch.stack([batch.mean() for batch in each.split(3)])
    assert torch.isclose(value(code, losses=losses, sizes=torch.tensor([3, 3, 1])), each.mean())


@row("A pixel's column after a flip")
def _(code):
    assert value(code, W=8, x=1) == torch.eye(8)[1].flip(-1).argmax()


@row("A coordinate that a flip only negates")
def _(code):
    columns = torch.arange(8)
    assert torch.equal(value(code, W=8, x=columns.flip(-1)), -value(code, W=8, x=columns))


@row("The batches that workers have been asked for in advance")
def _(code):
    keys = iter(range(100))
    next(iter(two_workers(range(100), sampler=keys, prefetch_factor=3)))
    assert next(keys) - 1 == value(code, prefetch_factor=3, num_workers=2)


@row("A scaled side that is a multiple of 32")
def _(code):
    assert [value(code, side=100, scale=scale) for scale in (0.01, 1, 1.2)] == [32, 96, 128]


@row("The batch size that keeps the number of pixels about constant")
def _(code):
    assert [value(code, batch_size=8, scale=scale) for scale in (0.5, 2, 4)] == [32, 2, 1]


@row("The time for each batch with workers, at best")
def _(code):
    assert [value(code, load_time=40, step_time=10, num_workers=n) for n in (1, 2, 8)] == [40, 20, 10]


@row("Read a validation image twice, and repeat that a few times")
def _(code):
    stored = torch.zeros(3)
    assert value(code, valid=Calls(lambda *_: (stored, 0)))
    assert not value(code, valid=Calls(lambda *_: (torch.rand(3), 0)))
    assert not value(code, valid=Calls(lambda *_: (stored.add_(1), 0)))


@row("Copy the stored data, then read an epoch with no workers")
def _(code):
    stored = torch.zeros(4, 3)
    before = stored.clone()
    list(DataLoader(Calls(lambda _, index: stored[index] + 1)))
    assert value(code, before=before, stored=stored)
    list(DataLoader(Calls(lambda _, index: stored[index].add_(1))))
    assert not value(code, before=before, stored=stored)


@row("Resize or rotate a mask")
def _(code):
    mask = torch.tensor([[[[0.0, 8.0]]]])
    for mode, passes in {"nearest-exact": True, "bilinear": False}.items():
        assert value(code, mask=mask, new_mask=nn.functional.interpolate(mask, (1, 4), mode=mode)) == passes


@row("Augment a batch of equal images, one transform at a time")
def _(code):
    images = torch.rand(1, 3, 8, 8).repeat(16, 1, 1, 1)
    assert value(code, augmented=cu.augment.RandomHorizontalFlip()(images))
    assert not value(code, augmented=v2.RandomHorizontalFlip()(images))


@row("Build the loader of every rank")
def _(code):
    data = range(9)
    assert value(code, loaders=[DataLoader(data, 2, sampler=DistributedSampler(data, 2, n)) for n in (0, 1)])
    assert not value(code, loaders=[DataLoader(data[rank::2], 2) for rank in (0, 1)])


@row("Audit the loader, after `import course_utils as cu`")
def _(code):
    assert value(code, loader=DataLoader(TensorDataset(torch.rand(8, 3)), 2))


@pytest.mark.parametrize("first_column", CODE | TRIALS)
def test_the_code_of_a_row_does_what_the_row_says(first_column):
    TRIALS[first_column](*CODE[first_column])
