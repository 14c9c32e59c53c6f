"""What to write in place of a torchvision name that this package does not have."""

from typing import NoReturn

from torchvision.transforms import v2

_INSTEAD = {
    "ToTensor": "Write ToImage(), ToDtype(torch.float32, scale=True) in its place.",
    "PILToTensor": "Write ToImage() in its place.",
    "ConvertImageDtype": "Write ToDtype(dtype, scale=True) in its place.",
    "Lambda": "Put the function itself into Compose.",
    "Transform": "Any module or function can sit in Compose, so subclass torch.nn.Module.",
    "functional": "Import it from torchvision.transforms.v2.",
}
_RANDOM_SIZE_ADVICE = "For a random size that a whole batch shares, see course_utils.ScaledBatchSampler."


def explain(name: str) -> NoReturn:
    """Raise an `AttributeError` with advice, if there is any. This is the package's `__getattr__`."""
    advice = _INSTEAD.get(name, "")
    if not advice and name[:1].isupper() and hasattr(v2, name):
        advice = f"torchvision.transforms.v2.{name} can sit in this package's Compose."
        if name in ("RandomResize", "RandomShortestSize", "ScaleJitter"):
            advice += f" {_RANDOM_SIZE_ADVICE}"
    message = f"module 'course_utils.augment' has no attribute {name!r}"
    if advice:
        message += f". {advice}"
    raise AttributeError(message)
