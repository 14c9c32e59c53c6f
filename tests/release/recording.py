"""Record what a release promises, for test_promises.py to hold every later version to.

Run it once for each release, with that release's code: `python tests/release/recording.py`.
It writes a folder named after the version, and adds to documented.txt. A recorded folder is never edited.
"""

import argparse
import importlib
import inspect
import json
import pkgutil
import re
import runpy
from pathlib import Path

import course_recording
import further_recording
import torch
from skimage import data
from torch.utils.data import RandomSampler
from torchvision import tv_tensors

import course_utils as cu
from course_utils import augment as T
from course_utils import cli, lab
from course_utils.lab.exercises import judges

HERE = Path(__file__).parent
DOCUMENTED = HERE / "documented.txt"
BACKENDS = ("torch", "numba")
SEED = 2026
LAYOUT = cu.KeypointLayout(["left_eye", "right_eye", "nose"])
# The cases are text, so that a record says how it was made whatever becomes of this list.
TRANSFORMS = [
    "T.CenterCrop((9, 21), fill={Mask: 255, 'others': 7})",
    "T.ColorJitter(0.4, 0.4, 0.4, 0.1)",
    "T.ColorJitter(contrast=(0.5, 1))",
    "T.Compose([T.RandomCrop(12, 2), T.RandomHorizontalFlip(layout=LAYOUT), T.ToDtype(torch.float32, True)])",
    "T.Compose([T.RandomRotation(20, 'bilinear'), T.RandomResizedCrop(11)], merge_warps=True)",
    "T.Compose([T.RandomCrop(13), T.Compose([T.RandomAffine(9), T.RandomResizedCrop(9)], merge_warps=True)])",
    "T.Compose([T.RandomCrop(13), copy.deepcopy, torch.nn.Identity(), T.RandomCrop(9)])",
    "T.GaussianBlur((3, 5))",
    "T.GaussianNoise(0.1, 0.2)",
    "T.Compose([T.ToDtype(torch.float32, scale=True), T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])])",
    "T.Pad((1, 2, 3, 4), padding_mode='reflect')",
    "T.RandAugment()",
    "T.RandAugment(1, 20, interpolation='bilinear', fill=9)",
    "T.RandomAffine(30, (0.1, 0.2), (0.8, 1.2), (-5, 5, -9, 9), 'bilinear', center=(5, 6))",
    "T.RandomApply([T.RandomVerticalFlip(0.7, LAYOUT), T.ColorJitter(0.5)], p=0.6)",
    "T.RandomChoice([T.RandomCrop(10), T.Resize((10, 10)), T.RandomResizedCrop(10)], p=[1, 2, 3])",
    "T.RandomCrop((17, 12), padding=1, pad_if_needed=True, fill=3)",
    "T.RandomErasing(0.8, value=(1, 2, 3))",
    "T.Compose([T.ToDtype(torch.float32), T.RandomErasing(value='random')])",
    "T.RandomGrayscale(0.5)",
    "T.RandomHorizontalFlip(layout=LAYOUT)",
    "T.RandomResizedCrop((10, 12))",
    "T.RandomResizedCrop(8, (0.9, 1), (3, 4), 'bicubic', antialias=False)",
    "T.RandomRotation(40)",
    "T.RandomRotation((30, 30), 'bilinear', expand=True)",
    "T.RandomVerticalFlip(0.4, LAYOUT)",
    "T.Resize(9, max_size=10)",
    "T.ToDtype({Image: torch.float64, Mask: torch.int64, 'others': None}, scale=True)",
    "T.ToImage()",
    "T.TrivialAugmentWide()",
]
# The modules whose `__all__` or whose functions programs may import from.
MODULES = [
    *("", ".augment", ".readers", ".batches", ".datasets", ".keypoints", ".patches", ".scaling"),
    *(".targets", ".workers", ".diagnose.auditing", ".diagnose.profiling", ".augment.steps"),
]


def build(text):
    names = {"T": T, "torch": torch, "LAYOUT": LAYOUT, "Mask": tv_tensors.Mask, "Image": tv_tensors.Image}
    return eval(text, names | {"copy": importlib.import_module("copy")})


def with_backend(transform, backend):
    return T.Compose([transform], getattr(transform, "merge_warps", False), backend)


def seeded():
    return torch.Generator().manual_seed(SEED)


def plain_inputs(count=8, size=(14, 18)):
    photo = torch.from_numpy(data.astronaut()[::6, ::6].copy()).permute(2, 0, 1)
    images = torch.stack([photo[:, 7 * k :, 8 * k :][:, : size[0], : size[1]] for k in range(count)])
    corners = 7 * torch.rand(count, 2, 2, generator=seeded())
    return {
        "image": images,
        "mask": images[:, 1] // 64,
        "points": 13 * torch.rand(count, 3, 2, generator=seeded()),
        "visible": torch.arange(3).repeat(count, 1),
        "boxes": torch.cat([corners, corners + 5], -1),
        "flow": torch.randn(count, 2, 1, 1, generator=seeded()).expand(-1, -1, *size),
    }


def typed(inputs):
    size = tuple(inputs["image"].shape[-2:])
    return {
        "image": tv_tensors.Image(inputs["image"]),
        "mask": tv_tensors.Mask(inputs["mask"]),
        "points": tv_tensors.KeyPoints(inputs["points"], canvas_size=size),
        "visible": cu.Visibility(inputs["visible"]),
        "boxes": [tv_tensors.BoundingBoxes(x, format="XYXY", canvas_size=size) for x in inputs["boxes"]],
        "flow": cu.Flow(inputs["flow"]),
    }


def plain(batch):
    """The batch as tensors without types. Of the flow, every fourth row and column is enough."""
    batch = batch | {"boxes": torch.stack(batch["boxes"]), "flow": batch["flow"][..., ::4, ::4]}
    return {key: value.as_subclass(torch.Tensor).clone() for key, value in batch.items()}


def parameters(function):
    """The name and kind of each parameter, and a third entry that is None if it is required."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else "optional"]
        for each in inspect.signature(function).parameters.values()
    ]


def describe(value):
    """The parameters of a function or class, and those of a class's own public members."""
    if not callable(value):
        return {}
    if not inspect.isclass(value):
        return {"": parameters(value)}
    ours = [cls for cls in value.__mro__ if cls.__module__.startswith("course_utils")]
    names = {name for cls in ours for name in [*vars(cls), *getattr(cls, "__dataclass_fields__", ())]}
    members = {name: getattr(value, name, None) for name in sorted(names) if not name.startswith("_")}
    described = {name: parameters(x) if inspect.isroutine(x) else None for name, x in members.items()}
    return {"": parameters(value)} | described


def results():
    """An instance of each class that users receive but do not import, by the call that returns it."""
    loader = torch.utils.data.DataLoader(torch.zeros(8, 3, 4, 4), 2)
    report = cu.audit(loader, lambda images: images + torch.rand(()))
    return {
        "audit": report,
        "finding": report.findings[0],
        "profile": cu.profile(loader, batches=1, device="cpu"),
        "load_keypoints": cu.readers.load_keypoints(lab.data_file("faces.csv")),
        "check": lab.check("00-channels-last", None),
    }


def public_names():
    modules = {f"course_utils{name}": importlib.import_module(f"course_utils{name}") for name in MODULES}
    names = [f"{path}:{name}" for path, module in modules.items() for name in module.__all__]
    names += ["course_utils:__version__", "course_utils.augment:InterpolationMode"]
    names += [f"course_utils.lab:{name}" for name in dir(lab)]
    for name, value in vars(lab.diagrams).items():
        if inspect.isfunction(value) and value.__module__ == lab.diagrams.__name__ and name[0] != "_":
            names.append(f"course_utils.lab.diagrams:{name}")
    return names


def resolve(name):
    return pkgutil.resolve_name(name.replace(":", "."))


def command_line(parser=None):
    """Each command of `course-utils`, with its flags and positional arguments."""
    parser = parser or cli._parser()
    found = {parser.prog: [name for each in parser._actions for name in each.option_strings or [each.dest]]}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found[parser.prog].remove(action.dest)
            for command in action.choices.values():
                found |= command_line(command)
    return found | {"run.py": list(runpy.run_path(str(HERE.parents[1] / "run.py"))["COMMANDS"])}


def interface(received):
    report = received["audit"]
    names = {name: describe(resolve(name)) for name in public_names()}
    names["course_utils.augment:InterpolationMode"] = {}  # its arguments are torchvision's business
    return {
        "names": names,
        # Users do not call the constructors of these.
        "results": {call: describe(type(value)) | {"": []} for call, value in received.items()},
        "commands": command_line(),
        "exercises": list(judges()),
        "findings": sorted({*report.passed, *report.skipped, *(each.code for each in report.findings)}),
    }


def documented(described, root):
    """The names in an interface, and the members of each, that the pages for users show in their code."""
    pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.stem != "contributing")]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))
    owners = {name: members for name, members in described["names"].items() if name.split(":")[1] in words}
    owners |= described["results"]
    return {*owners, *(f"{name}.{member}" for name in owners for member in words & set(owners[name]))}


def replays(inputs):
    cases = {}
    for text in TRANSFORMS:
        transform = build(text)
        params = transform.make_params(typed(inputs), seeded())
        outputs = {name: plain(with_backend(transform, name)(typed(inputs), seeded())) for name in BACKENDS}
        # The backends share whatever they agree on, which halves the file.
        for key, value in outputs["torch"].items():
            if torch.equal(value.nan_to_num(), outputs["numba"][key].nan_to_num()):
                outputs["numba"][key] = value
        cases[text] = {"params": params, "outputs": outputs}
    return {"inputs": inputs, "cases": cases}


def checkpoint(inputs, received):
    """What a user may have put into torch.save, with what each object then went on to give."""
    stored = cu.InMemoryDataset({"image": inputs["image"], "name": list("abcdefgh")}, T.RandomCrop(12))
    sampler = cu.ScaledBatchSampler(RandomSampler(range(8)), 3, False, (0.5, 1.5), seed=SEED)
    batches = iter(sampler)
    keys = next(batches)
    state = sampler.state_dict()
    rest = [[tuple(key) for key in batch] for batch in batches]
    scaled = cu.ScaledDataset(stored, 8, multiple_of=2)
    patches = cu.PatchDataset(stored, 5, 2)
    torch.manual_seed(SEED)
    return {
        "transforms": {text: build(text) for text in TRANSFORMS},
        "sampler": sampler,
        "state": state,
        "rest of the epoch": rest,
        "keys": keys,
        "scaled": scaled,
        "scaled samples": [scaled[key] for key in keys],
        "patches": patches,
        "portable": cu.portable(stored),
        "settings": cu.SharedSettings(strength=0.5),
        "targets": [cu.Flow(inputs["flow"]), cu.Disparity(inputs["flow"][:, :1]), cu.Visibility([1, 0])],
        "label": cu.Label([0.25, 3.0]),
        "report": received["audit"],
        "profile": received["profile"],
        "check": received["check"],
        "networks": [type(lab.landmark_net()), type(lab.segmentation_net())],
        "keypoint dataset": type(received["load_keypoints"]),
    }


def main():
    folder = HERE / cu.__version__
    folder.mkdir()
    inputs, received = plain_inputs(), results()
    described = interface(received)
    sections = [
        f'"{section}": {{\n' + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in x.items()) + "\n}"
        if isinstance(x, dict)
        else f'"{section}": {json.dumps(x)}'
        for section, x in described.items()
    ]
    (folder / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")
    names = {*DOCUMENTED.read_text("utf-8").split(), *documented(described, HERE.parents[1])}
    DOCUMENTED.write_text("\n".join(sorted(names)) + "\n", encoding="utf-8")
    torch.save(replays(inputs), folder / "replays.pt")
    torch.save(checkpoint(inputs, received), folder / "checkpoint.pt")
    torch.save(build(TRANSFORMS[3]), folder / "pipeline.pt")
    further_recording.record(folder, inputs, build, seeded)
    course_recording.record(folder)


if __name__ == "__main__":
    main()
