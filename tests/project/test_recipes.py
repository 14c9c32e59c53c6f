"""The scripts in docs/recipes.md, as a user would copy and run them."""

import importlib
import io
import itertools
import json
import os
import re
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch
from support import ROOT, python
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
CLASSIFY, SEGMENT, POSE, FINETUNE, TRAINER, DETECT, STREAM = BLOCKS
SCRIPTS = {"classify": CLASSIFY, "segment": SEGMENT}
# No class is 0 and none are neighbours, so that padding with 0 and blending would both show.
COLOURS = {2: (220, 30, 30), 7: (30, 220, 30), 15: (30, 30, 220), 255: (220, 220, 220)}


def write_stripes(folder, count, rng):
    """Three classes that can be told apart in grey too, as RGB and grey JPEGs and RGBA PNGs."""
    for name in ("across", "down", "plain"):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            y, x = np.indices(rng.integers(50, 120, 2))
            wave = np.sin({"across": y, "down": x, "plain": 0 * x}[name] * rng.uniform(0.6, 0.9))
            pixels = rng.uniform(90, 160, 3) + 70 * wave[..., None] + rng.normal(0, 3, (*x.shape, 3))
            mode, suffix = [("RGB", "jpg"), ("RGB", "jpg"), ("L", "jpg"), ("RGBA", "png")][index % 4]
            picture = PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert(mode)
            picture.save(folder / name / f"{index}.{suffix}")


def write_scenes(folder, count, rng):
    """Boxes in the colour of their class, with palette masks. Some scenes are smaller than the crop."""
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    palette = np.zeros((256, 3), np.uint8)
    palette[list(COLOURS)] = list(COLOURS.values())
    for index in range(count):
        ids = np.full(rng.integers(60, 140, 2), 2, np.uint8)
        for label in (7, 15, 7, 15, 255):
            top, left = (rng.integers(side - 30) for side in ids.shape)
            ids[top : top + 30, left : left + 30] = label
        PIL.Image.fromarray(palette[ids]).save(folder / "images" / f"{index}.jpg", quality=95)
        mask = PIL.Image.fromarray(ids)
        mask.putpalette(palette.tobytes())
        mask.save(folder / "masks" / f"{index}.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds each script as NAME.py, and its data under NAME_data."""
    folder, rng = tmp_path_factory.mktemp("recipes"), np.random.default_rng(0)
    for name, write in (("classify", write_stripes), ("segment", write_scenes)):
        (folder / f"{name}.py").write_text(SCRIPTS[name], encoding="utf-8")
        write(folder / f"{name}_data/train", 32, rng)
        write(folder / f"{name}_data/val", 8, rng)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder
    for name in SCRIPTS:
        sys.modules.pop(name, None)


def load(folder, name):
    """Import the script, as a spawned worker does. Without its guard, that would start training."""
    recipe = importlib.import_module(name)
    return recipe, *recipe.make_loaders(folder / f"{name}_data")


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.slow
def test_the_script_learns(folder, name):
    output = python(str(folder / f"{name}.py"), str(folder / f"{name}_data")).stdout
    assert float(re.findall(r"accuracy (\S+)", output)[-1]) > 0.9, output


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.slow
def test_the_audit_is_clean(folder, name):
    recipe, train, _ = load(folder, name)
    in_the_loop = recipe.augment if name == "segment" else None
    report = cu.audit(train, transform=in_the_loop, timeout=300)
    assert report.findings == [] and report.ok, report
    assert {"spawn-fails", "repeated-randomness"} <= set(report.passed), report
    if in_the_loop is not None:  # the draws of a collate function are tested below
        assert "one-draw" in report.passed, report


def test_validation_from_the_cache_gives_what_torchvision_gives_from_the_files(folder):
    recipe, _, val = load(folder, "classify")
    statistics = recipe.normalize.transforms[-1]
    usual = v2.Compose(
        [v2.Resize(73), v2.CenterCrop(64), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    )
    files = ImageFolder(folder / "classify_data/val", usual)
    images, labels = map(torch.cat, zip(*val, strict=True))
    shown = images * torch.tensor(statistics.std).view(3, 1, 1) + torch.tensor(statistics.mean).view(3, 1, 1)
    assert labels.tolist() == files.targets
    assert torch.allclose(shown, torch.stack([image for image, _ in files]), atol=1.01 / 255)


def test_cached_training_pictures_get_new_draws_in_every_epoch_and_within_a_batch(folder):
    _, train, _ = load(folder, "classify")
    images = torch.cat([images for _ in range(2) for images, _ in train])
    assert len(images.unique(dim=0)) == 2 * len(train.dataset)
    copies, _ = train.collate_fn([train.dataset[0]] * 8)
    assert len(copies.unique(dim=0)) == 8


def test_padding_and_ignored_pixels_are_255_and_classes_stay_on_their_colour(folder):
    recipe, train, val = load(folder, "segment")
    batches = [recipe.augment(batch) for batch in train]
    assert len({images.shape for images, _ in batches}) > 1

    statistics = recipe.normalize.transforms[-1]
    shown = torch.cat([images.movedim(1, -1).flatten(0, 2) for images, _ in batches])
    shown = 255 * (shown * torch.tensor(statistics.std) + torch.tensor(statistics.mean))
    ids = torch.cat([masks.flatten() for _, masks in batches])
    assert ids.dtype == torch.int64 and ids.unique().tolist() == list(COLOURS)
    colours = [*COLOURS.items(), (255, (0, 0, 0))]  # the last is padding
    nearest = torch.cdist(shown, torch.tensor([colour for _, colour in colours]).float()).argmin(1)
    for position, (label, colour) in enumerate(colours):
        assert (ids[nearest == position] == label).float().mean() > 0.95, colour

    for name, batch in zip(val.dataset.names, val, strict=True):
        with PIL.Image.open(folder / f"segment_data/val/masks/{name}.png") as stored:
            assert np.array_equal(recipe.normalize(batch)[1][0], stored)


def test_pose_maps_points_back_to_the_photograph(tmp_path, capsys):
    """A picture's three channels are blobs on its three points, so they can serve as heatmaps."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for index, (height, width) in enumerate([(120, 90), (100, 160), (141, 133)]):
        points = rng.uniform(30, 60, (3, 2))
        y, x = np.indices((height, width))[..., None]
        blobs = 255 * np.exp(-((x - points[:, 0]) ** 2 + (y - points[:, 1]) ** 2) / 18)
        PIL.Image.fromarray(blobs.round().astype(np.uint8)).save(tmp_path / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "height": height, "width": width})
        flat = np.c_[points, [2, 2, 2]].ravel().tolist()
        annotations.append({"image_id": index, "category_id": 1, "keypoints": flat, "bbox": [5, 9, 75, 90]})
    categories = [{"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye", "nose"]}]
    labels = tmp_path / "labels.json"
    labels.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    exec(POSE, recipe := {"__name__": "pose"})
    recipe["main"](labels, tmp_path)
    assert float(re.search(r"at most (\S+) px", capsys.readouterr().out)[1]) < 0.01

    orders = itertools.cycle([[0, 1, 2], [1, 0, 2]])  # in a mirror, a model takes the right eye for the left

    def from_pixels(crop):
        return torch.nn.functional.avg_pool2d(crop["image"][None, next(orders)], 4)

    assert recipe["errors"](from_pixels, cu.readers.load_keypoints(labels, box=True)).max() < 0.1


# The next two scripts get a tiny model from a folder, with preprocessing that no real model has.
# It is untrained, so they also get a higher learning rate.
MEAN, STD = [0.2, 0.5, 0.7], [0.5, 0.3, 0.4]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}


def before_main(script, code):
    """Put code above a script's main guard, to change its settings or to watch it."""
    definitions, guard, main = script.partition('if __name__ == "__main__":')
    return f"{definitions}{code}\n{guard}{main}"


def run_script(folder, code, *arguments):
    """Run code as a script in `folder`, with no network and no cache but its own, and return its output."""
    (folder / "script.py").write_text(code, encoding="utf-8")
    environment = (
        os.environ | OFFLINE | {"HF_HOME": str(folder / "hub"), "HF_DATASETS_CACHE": str(folder / "hub")}
    )
    command = [sys.executable, "script.py", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The checks of workers take most of an audit's time, and the first recipe's test runs them on such loaders.
AUDIT_WITHOUT_WORKERS = """
def audit_without_workers(train, validation, model, audit=cu.audit):
    train, validation = (
        DataLoader(each.dataset, each.batch_size, sampler=each.sampler, collate_fn=each.collate_fn)
        for each in (train, validation)
    )
    report = audit(train, validation=validation, model=model, timeout=300)
    assert "model-mismatch" in report.passed, report
    return report

cu.audit = audit_without_workers
"""


@pytest.mark.slow
def test_timm_passes_the_audit_with_the_models_own_preprocessing_and_learns(folder, tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    config = {"mean": MEAN, "std": STD, "input_size": (3, 48, 48), "crop_pct": 0.8}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=config)
    save_for_hf(model, tmp_path / "model", safe_serialization=True)
    code = before_main(FINETUNE, "EPOCHS, LEARNING_RATE = 6, 0.003" + AUDIT_WITHOUT_WORKERS)
    output = run_script(tmp_path, code, folder / "classify_data", "local-dir:model")
    assert float(re.findall(r"accuracy (\S+)", output)[-1]) > 0.6, output


SAVE_MODEL = f"""
if __name__ == "__main__":
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1], num_labels=7)
    transformers.ResNetForImageClassification(config).save_pretrained("model")
    transformers.ViTImageProcessor(image_mean={MEAN}, image_std={STD}).save_pretrained("model")
"""
COMPARE_EPOCHS = """
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader()):
        first, second = (torch.cat([batch["pixel_values"] for batch in loader]).cpu() for _ in range(2))
        print("different images", len(torch.cat([first, second]).unique(dim=0)))
    torch.save(first[0], "first.pt")
"""


@pytest.mark.slow
def test_the_trainer_learns_and_augments_only_its_training_data(folder, tmp_path):
    code = before_main(TRAINER, "SIZE, EPOCHS, LEARNING_RATE = 56, 3, 0.02" + SAVE_MODEL) + COMPARE_EPOCHS
    output = run_script(tmp_path, code, folder / "classify_data", "model")
    assert float(re.findall(r"^accuracy (\S+)", output, re.MULTILINE)[-1]) > 0.6, output
    assert re.findall(r"different images (\d+)", output) == [str(2 * 96), "24"]
    floats = v2.ToDtype(torch.float32, scale=True)
    usual = v2.Compose([v2.ToImage(), v2.Resize(64), v2.CenterCrop(56), floats, v2.Normalize(MEAN, STD)])
    expected, _ = ImageFolder(folder / "classify_data/val", usual)[0]
    assert (torch.load(tmp_path / "first.pt", weights_only=False) - expected).abs().max() < 0.03


def write_detections(folder):
    """Four images with 0 to 3 boxes. A box is red if its category is 0, and green if it is 18."""
    images, annotations = [], []
    for index in range(4):
        pixels = np.zeros((100 + 10 * index, 160, 3), np.uint8)
        for number in range(index):
            x, y, channel = 10 + 50 * number, 15 * index, number % 2
            pixels[y : y + 50, x : x + 40, channel] = 255
            annotations.append({"image_id": index, "category_id": 18 * channel, "bbox": [x, y, 40, 50]})
        PIL.Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=95)
        images.append({"id": index, "file_name": f"{index}.jpg"})
    categories = [{"id": 0, "name": "red"}, {"id": 18, "name": "green"}]
    labels = folder / "labels.json"
    labels.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return labels


@pytest.mark.slow
def test_the_detector_trains_on_boxes_that_lie_on_their_objects(tmp_path, capsys):
    labels = write_detections(tmp_path)
    exec(DETECT, recipe := {"__name__": "detect"})
    recipe["main"](labels, tmp_path)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 3 and all(0 < loss < 100 for loss in losses)

    loader, shares = recipe["make_loader"](labels, tmp_path), []
    for _ in range(10):
        images, targets = loader.collate_fn(list(loader.dataset))
        for image, target in zip(images, cu.unbatch(targets), strict=True):
            for (x0, y0, x1, y1), label in zip(target["boxes"].long(), target["labels"], strict=True):
                shares.append(image[label - 1, y0:y1, x0:x1].mean())
    assert len(shares) > 20 and min(shares) > 0.8


WATCH_THE_LOOP = """
if __name__ == "__main__":
    cross_entropy, step = nn.functional.cross_entropy, torch.optim.AdamW.step

    def watched_loss(logits, labels, **options):
        print("labels", labels.tolist())
        return cross_entropy(logits, labels, **options)

    def watched_step(optimizer):
        step(optimizer)
        print("weights", sum(each.double().sum().item() for each in optimizer.param_groups[0]["params"]))

    nn.functional.cross_entropy, torch.optim.AdamW.step = watched_loss, watched_step
"""


@pytest.mark.slow
def test_two_ranks_see_each_sample_of_uneven_shards_once_and_keep_equal_weights(tmp_path):
    import webdataset as wds

    jpeg = io.BytesIO()
    PIL.Image.new("L", (40, 30), 90).save(jpeg, "JPEG")
    for number, labels in enumerate([range(50), range(50, 55), range(55, 72)]):  # for four workers
        with (tmp_path / f"{number}.tar").open("wb") as file, wds.TarWriter(file) as shard:
            for label in labels:
                shard.write({"__key__": str(label), "jpg": jpeg.getvalue(), "cls": label})
    logs = lab.torchrun(before_main(STREAM, WATCH_THE_LOOP), tmp_path)
    for epoch in range(2):
        parts = [log.split("72 samples on all ranks")[epoch] for log in logs]
        batches = [json.loads(line) for line in re.findall(r"labels (.*)", "".join(parts))]
        assert sorted(itertools.chain(*batches)) == list(range(72)) and [] in batches
    first, second = ([float(total) for total in re.findall(r"weights (.*)", log)] for log in logs)
    assert first == pytest.approx(second, abs=1e-6) and len(set(first)) == len(first) > 4


@pytest.mark.slow
def test_hugging_face_streams_a_new_order_only_with_set_epoch_as_the_lesson_on_streaming_says(tmp_path):
    import webdataset as wds

    for number in range(3):
        with (tmp_path / f"{number}.tar").open("wb") as file, wds.TarWriter(file) as shard:
            for index in range(20):
                shard.write({"__key__": f"{number}-{index}", "cls": number})
    lesson = (ROOT / "notebooks/source/16_streaming.py").read_text("utf-8")
    code = re.sub(r"(?m)^# ?", "", re.search(r"# ```python\n(.*?)# ```", lesson, re.DOTALL)[1])
    without = code.replace("stream.set_epoch(epoch)", "")
    output = run_script(tmp_path, "paths = ['0.tar', '1.tar', '2.tar']\n" + code + without)
    first, second, third, fourth = output.splitlines()
    assert first != second and third == fourth
