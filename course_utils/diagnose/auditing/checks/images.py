"""An image must keep what its source holds: its order of channels, its layout and its shape."""

import statistics

import numpy as np
from torch import Tensor

from ...._core.tree import leaves, show
from .._leaves import channels_first, find_image
from .._record import Record
from .._report import Finding, Severity, Skip

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_SQUARE = 0.15  # sides whose logarithms are closer than this make a square


def check_channels(record: Record) -> list[Finding]:
    """A model may be trained on BGR on purpose, but then not with ImageNet's numbers for RGB."""
    read = record.first[0]
    if record.is_bgr is None or not read.trace.files:
        raise Skip("there are too few colourful picture files to compare the images with.")
    if not record.is_bgr:
        return []
    path = show(read.input_path)
    evidence = f"{path} is redder where its file is bluer, and the other way round. It is in BGR order."
    severity: Severity = "note"
    means = [tuple(round(x, 3) for x in call.mean) for call in read.trace.normalisations]
    if _IMAGENET_MEAN in means and "flip" not in record.run.users_names:
        severity = "warning"
        evidence += " Yet it is normalised with ImageNet's numbers for RGB."
    fix = "Unless the model expects BGR, convert exactly once. OpenCV reads BGR, and Pillow reads RGB."
    return [Finding("channels-reversed", severity, path, evidence, fix)]


def check_layout(record: Record) -> list[Finding]:
    """If reading the same memory in another layout gives a far smoother picture, that was its layout."""
    found = filter(None, (find_image(read.value) for read in record.kept("sample")[:8]))
    images = [image[0].float().nan_to_num() for _, image in found if image.shape[1] in (1, 3)]
    ratios = [min(map(_roughness, _other_layouts(x))) / _roughness(x) for x in images if _roughness(x)]
    if not ratios:
        raise Skip("the samples hold no images.")
    if statistics.median(ratios) > 0.5:
        return []
    path = show(record.first[0].input_path)
    evidence = (
        f"{path} looks like stripes, but becomes a smooth picture if its memory is read in another layout."
    )
    fix = "Move the channels with permute or transpose. reshape and view keep the order in memory."
    return [Finding("pixels-scrambled", "error", path, evidence, fix)]


def check_copies(record: Record) -> list[Finding]:
    """Two pictures of a sample must not always be equal. An autoencoder's are, but it reads its file once."""
    paths = [path for path, leaf in leaves(record.first[0].value) if channels_first(leaf) is not None]
    reads = [read for read in record.first if read.content]
    if len(paths) < 2 or len(reads) < 2:
        raise Skip("a sample holds only one picture.")
    columns = {path: [read.hashes.get(path) for read in reads] for path in paths}
    for path, hashes in columns.items():
        twin = next(other for other in paths if columns[other] == hashes)
        if twin != path and len(set(hashes)) > 1:
            evidence = f"In all {len(reads)} samples that were read, {show(path)} equals {show(twin)}."
            severity: Severity = "note"
            if all(read.trace.reopened for read in reads):
                severity = "warning"
                evidence += " Each opens one file twice."
            fix = "Unless the model is to copy its input, read each from its own file, or augment each apart."
            return [Finding("equal-pictures", severity, show(path), evidence, fix)]
    return []


def check_size(record: Record) -> list[Finding]:
    """Upright pictures must not all come out as lying ones of the same proportions, nor the reverse."""
    sizes = [(ours.size, theirs.size) for ours, theirs in record.against_sources]
    if not sizes:
        raise Skip("the samples could not be traced to their pictures.")
    ours, theirs = np.diff(np.log(sizes)).reshape(-1, 2).T
    if not ((abs(theirs) > _SQUARE) & (abs(ours + theirs) < _SQUARE)).all():
        return []
    evidence = "Pictures whose height and width are {1} come out as {0}.".format(*sizes[0])
    fix = "torch and NumPy take (height, width), and Pillow and OpenCV take (width, height). Check the order."
    return [Finding("size-swapped", "warning", "sample", evidence, fix)]


def _other_layouts(image: Tensor) -> list[Tensor]:
    channels, height, width = image.shape
    return [
        image.reshape(height, width, channels).permute(2, 0, 1),
        image.permute(1, 2, 0).reshape(channels, height, width),
        image.reshape(channels, width, height),
        image.permute(1, 2, 0).reshape(width, height, channels).permute(2, 0, 1),
    ]


def _roughness(image: Tensor) -> float:
    return float(image.diff(dim=-1).abs().mean() + image.diff(dim=-2).abs().mean())
