"""The profile runs on a clock that moves only when a stage says so."""

import multiprocessing
import threading
from dataclasses import replace

import pytest
import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    default_collate,
    get_worker_info,
)
from torchvision.tv_tensors import KeyPoints

import course_utils as cu
from course_utils import augment as T
from course_utils.diagnose.profiling import _instrumented
from course_utils.diagnose.profiling import _runner as profiling
from course_utils.diagnose.profiling._profile import Profile

NOW = [0.0]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    for module in (profiling, _instrumented):
        monkeypatch.setattr(module, "perf_counter", lambda: NOW[0])


def taking(ms, function=lambda x: x):
    def stage(value):
        NOW[0] += ms / 1000
        return function(value)

    return stage


class Rows:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return taking(5)(torch.tensor(index))


class Stream(IterableDataset):
    def __iter__(self):
        return map(taking(5), range(12))


def profile(*arguments, **options):
    return cu.profile(*arguments, device="cpu", **options)


@pytest.mark.parametrize("dataset", [Rows(), Stream()])
def test_each_stage_gets_its_own_time(dataset):
    result = profile(DataLoader(dataset, 4, collate_fn=taking(3, default_collate)), taking(7), taking(2))
    expected = {"loading": 20, "collating": 3, "waiting": 0, "copying": 0, "augmenting": 2, "step": 7}
    assert result.milliseconds == pytest.approx(expected, abs=1e-6)
    assert result.iteration == pytest.approx(32) and result.bottleneck == "loading"
    assert "Bottleneck: loading.\nRaise num_workers" in str(result)
    assert [bar.get_width() for bar in result.plot().axes[0].patches] == pytest.approx([20, 3, 0, 0, 2, 7])


def test_unbatched_and_bulk_reads_are_timed():
    class Bulk(Rows):
        def __getitems__(self, indices):
            return taking(1)(indices)

    assert profile(DataLoader(Rows(), None)).milliseconds["loading"] == pytest.approx(5)
    assert profile(DataLoader(Bulk(), 4)).milliseconds["loading"] == pytest.approx(1)


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="the clock must be inherited"
)
def test_loading_is_timed_inside_the_workers():
    result = profile(DataLoader(Rows(), 2, num_workers=2, multiprocessing_context="fork"), taking(1))
    assert (result.milliseconds["loading"], result.iteration) == pytest.approx((10, 1))


def test_the_warm_up_is_left_out_and_the_step_gets_the_transformed_batch():
    seen = []

    def step(batch):
        seen.append(taking(1 if seen else 5000)(batch.tolist()))

    assert profile(DataLoader(Rows(), 6), step, torch.neg).milliseconds["step"] == pytest.approx(1)
    assert seen[0] == seen[2] == [0, -1, -2, -3, -4, -5]


def test_workers_see_the_users_own_dataset_and_none_stays(start_method):
    def add_hundred(worker_id):
        dataset = get_worker_info().dataset
        assert type(dataset) is list
        dataset[:] = [number + 100 for number in dataset]

    options = {"worker_init_fn": cu.portable(add_hundred), "multiprocessing_context": start_method}
    loader = DataLoader(list(range(8)), 2, num_workers=1, persistent_workers=True, **options)
    seen = []
    assert profile(loader, lambda batch: seen.append(batch.tolist()), batches=3).batches == 3
    assert seen[:2] == [[100, 101], [102, 103]]
    assert not multiprocessing.active_children()


def test_the_sampler_is_left_at_its_epoch():
    samplers = [cu.ScaledBatchSampler(range(4), 2, False, (1, 2), seed=0) for _ in range(2)]
    profile(DataLoader(cu.ScaledDataset(torch.rand(4, 1, 8, 8), 8, 1), batch_sampler=samplers[0]))
    assert list(samplers[0]) == list(samplers[1])


def test_a_dataset_that_only_the_sampler_names_is_not_copied():
    inner = Rows()
    inner.lock = threading.Lock()
    assert profile(DataLoader(Subset(inner, range(12)), 4, sampler=RandomSampler(inner))).batches == 20


def test_a_sampler_that_cannot_be_copied_is_refused_with_a_way_out():
    loader = DataLoader(Rows(), batch_sampler=([k % 12] for k in range(99)))
    with pytest.raises(TypeError, match=r"sampler cannot be copied.*iter\(loader\)"):
        profile(loader)
    assert profile(iter(loader)).batches == 20


def test_any_other_iterable_counts_as_waiting():
    result = profile(map(taking(4), range(99)))
    assert result.milliseconds == pytest.approx({"waiting": 4, "copying": 0})
    assert "plain DataLoader" in result.advice


@pytest.mark.parametrize(
    ("loading", "waiting", "step", "bottleneck"),
    [(390, 40, 60, "loading"), (200, 1, 60, "step"), (8, 50, 10, "waiting"), (8, 5, 60, "step")],
)
def test_the_bottleneck_is_what_holds_the_loop_up(loading, waiting, step, bottleneck):
    times = {"loading": loading, "collating": 4, "waiting": waiting, "copying": 0, "step": step}
    assert Profile(times, 0, 20, 4, torch.device("cpu")).bottleneck == bottleneck


@pytest.mark.parametrize(
    ("stage", "setting"),
    [("waiting", "persistent_workers"), ("copying", "pin_memory"), ("augmenting", "merge_warps")],
)
def test_a_setting_that_is_on_is_not_advised(stage, setting):
    times = {"loading": 1, "collating": 1, "waiting": 1, "copying": 1, "augmenting": 1, stage: 50}
    off, on = (Profile(times, 0, 20, 2, torch.device("cuda"), frozenset(used)) for used in ([], [setting]))
    assert setting in off.advice and setting not in on.advice
    assert ("only once" in str(on)) == (setting == "persistent_workers") and "only once" not in str(off)


def test_the_settings_are_read_from_the_loader_and_the_transform():
    loader = DataLoader(torch.rand(8, 1, 4, 4), 2, num_workers=1, persistent_workers=True)
    transform = cu.augment.Compose([cu.augment.Pad(1)], merge_warps=True, backend="torch")
    assert profile(loader, None, transform, batches=1)._in_use == {"persistent_workers", "merge_warps"}


def test_advice_says_why_a_longer_stage_is_not_the_bottleneck_and_knows_of_the_transform():
    times = {"loading": 190, "collating": 4, "waiting": 38, "copying": 0, "augmenting": 41, "step": 21}
    advice = Profile(times, 0, 20, 2, torch.device("cpu")).advice
    assert advice.startswith("The workers set the pace") and "whole batches" not in advice
    assert "whole batches" in profile(DataLoader(Rows(), 4)).advice


PAIRS = [(torch.ones(2, 1, 4, 4), torch.arange(2))]


@pytest.mark.parametrize(
    "transform",
    [lambda batch: (batch[0].neg(), batch[1].clone()), lambda images, labels: (-images, labels), torch.neg],
    ids=["batch", "items", "image"],
)
def test_functions_take_the_batch_its_items_or_its_image(transform):
    seen = []
    profile(PAIRS, lambda images, labels: seen.append((images.mean().item(), labels.tolist())), transform)
    assert seen == [(-1, [0, 1])] * 22


def test_an_error_in_a_function_is_the_first_one_and_says_what_was_passed():
    with pytest.raises(TypeError, match="gave step a batch that is a tuple of 2 items"):
        profile(PAIRS, torch.nn.Conv2d(1, 1, 1))
    with pytest.raises(AttributeError, match="'tuple' object has no attribute"):
        profile(PAIRS, None, lambda batch: batch.image)
    points = KeyPoints(torch.zeros(2, 1, 2), canvas_size=(4, 4))
    with pytest.raises(ValueError, match="layout"):
        profile([(PAIRS[0][0], points)], None, cu.augment.RandomHorizontalFlip(1))


def test_a_device_is_waited_for(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "synchronize", taking(9))
    result = cu.profile([torch.zeros(1)], lambda batch: batch + 1, device="meta")
    assert result.milliseconds["step"] == pytest.approx(9)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((torch.utils.data.TensorDataset(torch.ones(3)),), TypeError, "got a TensorDataset"),
        ((DataLoader([]),), ValueError, "ran dry after 0"),
        ((iter(range(5)),), ValueError, "ran dry after 5"),
        (([1], 3), TypeError, "step must be callable"),
    ],
)
def test_bad_input(arguments, error, words):
    with pytest.raises(error, match=words):
        profile(*arguments)


def test_advice_knows_that_a_pipeline_collates():
    result = profile(DataLoader([torch.rand(3, 8, 8)] * 8, 2, collate_fn=T.Resize((4, 4)).collate))
    for stage, words in {"loading": "CachedDataset", "collating": "The pipeline runs here"}.items():
        advice = replace(result, milliseconds=dict.fromkeys(result.milliseconds, 1) | {stage: 9}).advice
        assert words in advice and "whole batches" not in advice


def test_a_users_subclass_of_a_transform_counts_as_a_pipeline():
    class Mirror(T.RandomHorizontalFlip):
        pass

    class OfImages(T.RandomHorizontalFlip):
        def forward(self, images):
            return images.flip(-1)

    loader = DataLoader([torch.rand(3, 8, 8)] * 8, 2, collate_fn=Mirror().collate)
    assert profile(loader)._in_use == {"pipeline.collate"}
    batches = [(PAIRS[0][0], KeyPoints(torch.zeros(2, 1, 2), canvas_size=(4, 4)))]
    with pytest.raises(ValueError, match="layout"):
        profile(batches, None, Mirror(1))
    assert "augmenting" in profile(batches, None, OfImages()).milliseconds
