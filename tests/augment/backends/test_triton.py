"""The Triton backend without a GPU: interpreted, and compiled for real cards through a stand-in driver."""

import re
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support import INTERPRETED, LAYOUT, assert_same, full_sample, photos, python
from torchvision import tv_tensors

import course_utils as cu
from benchmarks.host import DeviceWork
from course_utils import augment as T
from course_utils.augment import backends
from course_utils.augment._engine.contract import Context
from course_utils.augment.backends.staging import StagingBuffer

triton = pytest.importorskip("triton")
from triton.backends.compiler import GPUTarget  # noqa: E402

from course_utils.augment.backends import triton_backend  # noqa: E402
from course_utils.augment.backends.triton_backend import color, pixels, planning, warps  # noqa: E402

KERNELS = [
    *(warps.gather, warps.warp, warps.resample, pixels.add_noise, pixels.erase, pixels.blur),
    pixels.blend,
    *(color.measure, color.tabulate, color.adjust),
]
FINISH = [T.ToDtype(torch.float32, scale=True), T.Normalize([0.5], [0.2])]
COMMON = [
    *(
        T.RandomCrop(20, 4, pad_if_needed=True),
        T.RandomResizedCrop(40),
        T.RandomHorizontalFlip(layout=LAYOUT),
    ),
    *(T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandAugment(), T.RandomApply([T.GaussianBlur(3)])),
    *(T.RandomRotation(20, "bilinear"), T.GaussianNoise(), T.RandomErasing()),
]
ON_IMAGES = [T.AugMix(), T.RandomPhotometricDistort(p=1), T.RandomPerspective(), T.ElasticTransform(9, 2)]
RARE = [
    *(T.Resize(20, "bicubic", antialias=False), T.Resize(9, "bicubic"), T.Pad(2, padding_mode="reflect")),
    *(
        T.TrivialAugmentWide(),
        T.RandomGrayscale(),
        T.GaussianNoise(clip=False),
        T.RandomErasing(value="random"),
    ),
    T.Compose([T.RandomResizedCrop(9), T.Resize(8)], merge_warps=True),
    *(T.ColorJitter(0, 0.5), T.ToDtype(torch.bfloat16), T.Normalize([0.5], [0.2])),
]
compiled = pytest.mark.skipif(INTERPRETED, reason="the interpreter compiles nothing")
interpreted = pytest.mark.skipif(not INTERPRETED, reason="runs in the interpreter's own process")
on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def batch_on(device, count=3, size=(24, 32)):
    return cu.to_device(cu.collate([full_sample(*size, boxes=n) for n in range(count)]), device)


@compiled
@pytest.mark.slow
def test_the_shared_suite_passes_in_the_interpreter():
    # The interpreter pays for each sample and each tap of a filter. These reach no further line of a kernel.
    costly = [
        *("test_properties", "test_compose", "test_disparity_still", "test_a_whole_recipe"),
        *("test_aug_mix", "test_rand_augment_runs", "test_each_operation and TrivialAugmentWide"),
        *("test_fixed_transforms and Resize", "test_a_single_column_gets", "test_blur and kernel3"),
    ]
    chosen = " and not ".join(f"({each})" for each in ["triton-cpu or test_interpreted", *costly])
    python("-m", "pytest", "-qx", "tests/augment", "-k", chosen, TRITON_INTERPRET="1", OMP_NUM_THREADS="1")


@interpreted
def test_interpreted_with_the_tiles_of_a_gpu(monkeypatch):
    size = 50, 70  # twelve tiles, so a statistic has two parts
    monkeypatch.setattr(planning, "_INTERPRETED", False)
    monkeypatch.setattr(triton_backend, "_plans", {})
    images = T.Resize(size)(photos()[:3])
    pixelwise = (
        T.ColorJitter(0.4, 0.4),
        T.RandAugment(1),
        T.GaussianBlur(3),
        T.GaussianNoise(),
        T.RandomErasing(1),
    )
    for transform in (T.RandomResizedCrop(size), T.RandomRotation(20, "bilinear"), *pixelwise):
        params = transform.make_params(images)
        if "operation" in (draws := params["transforms"][0]):  # those with statistics or neighbours
            draws.update(operation=torch.tensor([[9], [12], [13]]), magnitude=torch.full((3, 1), 0.5))
        a, b = (T.Compose([transform], backend=name)(images, params=params) for name in ("triton", "torch"))
        assert (a.int() - b).abs().max() <= 1


@interpreted
def test_interpreted_reads_beyond_two_to_the_31(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2**32 + 999)
    memory = torch.from_file(str(tmp_path / "sparse"), size=2**32 + 999, dtype=torch.uint8)
    pipeline = T.Compose([T.RandomVerticalFlip(1)], backend="triton")
    for far in range(4):
        strides = [27, 9, 3, 1]
        strides[far] = 2**31 - 1  # fits 32 bits, and twice this does not
        images = memory.as_strided((3, 3, 3, 3), strides).copy_(torch.arange(81).view(3, 3, 3, 3))
        assert torch.equal(pipeline(images), torch.arange(81).view(3, 3, 3, 3).flip(2))


@pytest.fixture
def card(monkeypatch, request):
    """Takes tensors on the meta device for a GPU's. Each launch compiles as it would there, and is noted."""
    target, launches = GPUTarget("cuda", getattr(request, "param", 90), 32), []
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: f"stand-in {target.arch}",
        get_current_stream=lambda device: 0,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(backends, "_on_gpu", lambda planes: planes.is_meta)
    monkeypatch.setattr(backends, "_triton_failed", False)
    for kernel in KERNELS:

        def compile_only(*arguments, warmup, run=kernel.run, **options):
            launches.append(run(*arguments, warmup=True, **options))

        monkeypatch.setattr(kernel, "run", compile_only)
    return launches


@pytest.fixture
def stubbed(monkeypatch):
    """Takes tensors on the meta device for a GPU's, and notes each kernel in place of a launch."""
    names = []
    monkeypatch.setattr(backends, "_on_gpu", lambda planes: planes.is_meta)
    monkeypatch.setattr(backends, "_triton_failed", False)
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "run", lambda *_, name=kernel.__name__, **options: names.append(name))
    return names


@compiled
@pytest.mark.parametrize("card", [75, 90], indirect=True)
@pytest.mark.slow
def test_every_kernel_compiles_with_64_bit_offsets(card):
    T.Compose(COMMON + FINISH, backend="triton")(batch_on("meta"))
    T.Compose(ON_IMAGES, backend="triton")(batch_on("meta")["image"])
    for steps in (RARE[:7], RARE[7:8], RARE[8:]):
        T.Compose(steps, backend="triton")(torch.empty(2, 1, 24, 32, dtype=torch.float16, device="meta"))
    assert {kernel.name for kernel in card} == {kernel.__name__ for kernel in KERNELS}
    for kernel in card:
        assert kernel.asm["cubin"]
        steps = re.findall(r"tt\.addptr %(?:source|target)\S*, .*, (\w+) loc", kernel.asm["ttir"])
        assert set(steps) == {"i64"} or kernel.name == "tabulate"


@compiled
def test_sizes_and_draws_change_neither_the_launches_nor_the_code(card):
    runs = []
    for count, size, offset in [
        (3, (24, 33), 0),
        (1, (16, 16), 1),
        (64, (1, 17), 3),
        (2000, (1024, 1024), 0),
    ]:
        images = torch.empty(count * 3 * size[0] * size[1] + offset, dtype=torch.uint8, device="meta")
        steps = [T.Resize(size), *COMMON, *FINISH]
        T.Compose(steps)(images[offset:].view(count, 3, *size))
        runs.append([kernel.hash for kernel in card])
        card.clear()
    assert runs[0] and all(run == runs[0] for run in runs)


@compiled
def test_conversion_flips_and_colour_steps_share_kernels(card):
    steps = [T.RandomResizedCrop(40), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1), *FINISH]
    T.Compose(steps)(photos().to("meta"))
    assert [kernel.name for kernel in card] == ["resample", "resample", "measure", "adjust"]


def listed_batch(count):
    """A batch in which boxes, classes, instance masks, keypoints and visibility all come as lists."""
    samples = [full_sample(boxes=1 + row % 3) for row in range(count)]
    for sample in samples:
        objects, points = len(sample["boxes"]), sample["points"]
        sample["mask"] = tv_tensors.Mask(sample["mask"].expand(objects, -1, -1))
        sample["points"] = tv_tensors.KeyPoints(points.expand(objects, -1, -1), canvas_size=(24, 32))
        sample["visible"] = cu.Visibility(sample["visible"].expand(objects, -1))
        del sample["flow"]
    batch = cu.collate(samples)
    assert all(isinstance(batch[key], list) for key in ("boxes", "classes", "mask", "points", "visible"))
    return batch


def labelled_images(count):
    return torch.zeros(count, 3, 24, 32, dtype=torch.uint8), torch.zeros(count, 4)


@compiled
@pytest.mark.parametrize(
    ("steps", "make", "copies"),
    [
        (COMMON + FINISH, lambda count: batch_on("cpu", count), 1),
        ([*COMMON, T.RandomPerspective(), *FINISH], listed_batch, 1),
        *(([each], labelled_images, 1) for each in ON_IMAGES),
        ([T.MixUp()], labelled_images, 2),
        ([T.CutMix(per_sample=True)], labelled_images, 2),
    ],
    ids=["stacked", "listed", "AugMix", "photometric", "perspective", "elastic", "MixUp", "CutMix"],
)
def test_the_work_of_a_call_neither_blocks_nor_grows_with_the_batch(stubbed, steps, make, copies):
    pipeline, counts = T.Compose(steps), []
    for count in (3, 11):
        batch = cu.to_device(make(count), "meta")
        pipeline(batch, torch.Generator().manual_seed(0))  # makes the plan, and sends the table of noise
        stubbed.clear()
        with DeviceWork() as work:
            pipeline(batch, torch.Generator().manual_seed(1))
        assert (work.copies, work.blocking) == (copies, 0)
        counts.append((work.operations, list(stubbed)))
    assert counts[0] == counts[1]


@compiled
def test_what_a_call_sends_does_not_grow_with_the_images(stubbed):
    pipeline, sizes = T.Compose(COMMON[2:] + ON_IMAGES), []
    for side in (30, 30, 900):  # the first call also sends the tables of noise
        with DeviceWork() as work:
            pipeline(torch.empty(8, 3, side, side, device="meta"), torch.Generator().manual_seed(0))
        sizes.append(work.bytes)
    assert sizes[1] == sizes[2] > 0


@compiled
def test_a_flip_sends_four_numbers_for_each_sample(stubbed):
    with DeviceWork() as work:
        T.RandomHorizontalFlip()(torch.empty(1000, 3, 224, 224, device="meta"))
    assert stubbed == ["gather"] and 16_000 < work.bytes < 16_200


@pytest.mark.parametrize("count", [3, 40])
def test_to_device_makes_one_copy_for_each_key(count):
    batch = listed_batch(count)
    with DeviceWork() as work:
        cu.to_device(batch, "meta", non_blocking=True)
    assert (work.copies, work.blocking, work.operations) == (7, 0, {})


@compiled
def test_a_plan_is_made_once_and_the_number_of_plans_is_bounded(stubbed, monkeypatch):
    monkeypatch.setattr(triton_backend, "_plans", {})
    monkeypatch.setattr(triton_backend, "MAX_PLANS", 4)
    monkeypatch.setattr(triton_backend, "make_plan", made := mock.Mock(wraps=planning.make_plan))
    pipeline = T.Compose(COMMON + FINISH)
    for _ in range(5):
        pipeline(torch.empty(8, 3, 24, 32, device="meta"))
    assert made.call_count == 1
    for side in range(24, 34):
        pipeline(torch.empty(8, 3, side, 30, device="meta"))
    assert made.call_count == 11 and len(triton_backend._plans) <= 4


@interpreted
def test_interpreted_a_changed_setting_takes_effect():
    pad, normalize, images = T.Pad(1, fill=3), T.Normalize([0.5], [0.2]), photos()[:2, :, :6, :7]
    pipelines = [T.Compose([pad, FINISH[0], normalize], backend=name) for name in ("triton", "torch")]
    for change in [{}, {"fill": 200}, {"padding": (2, 0, 0, 2)}, {"fill": None, "padding_mode": "reflect"}]:
        vars(pad).update(change)
        normalize.mean = [normalize.mean[0] + 0.1]
        assert_same(*(pipeline(images) for pipeline in pipelines), atol=1e-5)


@interpreted
@pytest.mark.parametrize("interpolation", ["nearest-exact", "bilinear"])
def test_interpreted_an_elastic_field_from_seeds_equals_the_stored_one(interpolation):
    transform, images = T.ElasticTransform((90, 40), (2, 3), interpolation, fill=9), photos()[:2]
    params = transform.make_params(images, torch.Generator().manual_seed(0))
    context = Context(2, images.shape[2:], torch.Generator().manual_seed(0))
    (step,) = transform._steps(transform._draw(context), context)
    expected = T.Compose([transform], backend="torch")(images, params=params)
    assert isinstance(step, T.steps.Elastic) and (expected != images).float().mean() > 0.3
    for name in ("triton", "torch"):
        actual = backends.prepare(name, images, [step.replace(fill=(9, 9, 9))], StagingBuffer())()
        assert ((actual.int() - expected).abs() > 1).float().mean() < 0.002


@compiled
def test_a_kernel_that_fails_gives_way_to_torch_unless_it_was_asked_for(card, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(warps.gather, "run", fail)
    monkeypatch.setattr(backends, "_on_gpu", lambda planes: True)
    with pytest.warns(UserWarning, match="Failed to find C compiler") as caught:
        results = [T.RandomHorizontalFlip(1)(photos()) for _ in range(3)]
    assert len(caught) == 1 and all(torch.equal(result, photos().flip(-1)) for result in results)
    with pytest.raises(RuntimeError, match="C compiler"):
        T.Compose([T.Pad(1)], backend="triton")(photos())


@compiled
def test_without_triton_torch_runs_on_the_device_in_silence(card, monkeypatch, recwarn):
    monkeypatch.setattr(backends, "_triton_installed", lambda: False)
    assert T.Compose(COMMON)(batch_on("meta"))["image"].is_meta and not card and not recwarn
    with pytest.raises(ImportError, match="not installed"):
        T.Compose(COMMON, backend="triton")(batch_on("meta"))


@compiled
def test_asking_for_triton_on_the_cpu_is_refused():
    with pytest.raises(ValueError, match="needs CUDA"):
        T.Compose([T.Pad(1)], backend="triton")(photos())


@on_cuda
def test_a_call_on_cuda_never_waits_and_replays_exactly():
    pipeline, batch = T.Compose(COMMON + FINISH, backend="triton"), batch_on("cuda")
    expected = pipeline(batch, torch.Generator().manual_seed(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = pipeline(batch, torch.Generator().manual_seed(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(actual, expected)


@on_cuda
def test_a_batch_on_cuda_beyond_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GB on the device")
    images = torch.randint(256, (2100, 1, 1024, 1024), dtype=torch.uint8, device="cuda")
    assert torch.equal(T.Compose([T.RandomVerticalFlip(1)], backend="triton")(images)[-1], images[-1].flip(1))
