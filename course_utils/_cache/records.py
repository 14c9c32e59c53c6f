"""Turning a sample into a line of JSON and the bytes of its arrays, and back. Neither way uses pickle."""

import datetime
import enum
import json
import math
import pathlib
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
import xxhash
from torchvision.tv_tensors import BoundingBoxes, BoundingBoxFormat, Image, KeyPoints, Mask, Video

from .._core.tree import Attribute, Path, attributes, show
from ..targets import Disparity, Flow, Label, Visibility, unwrap

ALIGNMENT = 64  # of every array, in bytes, which suits any dtype and vector instruction
MIN_MAPPED_BYTES = 2**16  # a smaller array is copied: that is quicker, and a label keeps no picture alive
Classes = dict[str, Any]  # what makes an instance of each class, by the name that records use

_TENSORS = (torch.Tensor, Image, Mask, Video, KeyPoints, BoundingBoxes, Flow, Disparity, Visibility, Label)
_KNOWN: Classes = {
    each.__name__: each for each in (*_TENSORS, BoundingBoxFormat, tuple, dict, set, frozenset)
}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
# The values that are stored as text: for each name, how to write one and how to read it.
_AS_TEXT: dict[str, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    "int": (hex, partial(int, base=16)),
    "float": (repr, float),
    "complex": (repr, complex),
    "date": (datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime": (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "PosixPath": (str, pathlib.Path),
    "WindowsPath": (pathlib.PurePath.as_posix, pathlib.Path),
    "PurePosixPath": (str, pathlib.PurePosixPath),
    "PureWindowsPath": (str, pathlib.PureWindowsPath),
}


class Record(NamedTuple):
    """One sample as it is stored, with the classes that are needed to read it."""

    text: bytes
    data: Any
    classes: Classes

    def checksum(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.data, xxhash.xxh3_64_intdigest(self.text))


def encode(sample: Any, name: str) -> Record:
    """Return the record of a sample, which error messages call `name`."""
    record = Record(b"", bytearray(), {})
    text = json.dumps(_to_json(sample, (name,), record), ensure_ascii=False, separators=(",", ":"))
    return Record(f"{text}\n".encode("utf-8", "surrogatepass"), record.data, record.classes)


def _to_json(value: Any, path: Path, record: Record) -> Any:
    """Describe a value as JSON, and add its arrays and classes to the record. `path` begins with a name."""
    kind = type(value)
    is_ordinary = (kind is float and math.isfinite(value)) or (kind is int and value.bit_length() < 64)
    if is_ordinary or value is None or kind in (str, bool, Attribute):
        return value
    if kind is list:
        return [_to_json(item, (*path, position), record) for position, item in enumerate(value)]
    node = _take_apart(value, record.classes)
    if isinstance(node, str):
        raise TypeError(
            f"{show(path[1:], path[0])} is {node}, which a cache cannot store. Give plain, dense arrays, "
            "pictures, numbers, strings or paths, in plain dicts, lists, tuples or dataclasses."
        )
    for key, part in node.items():
        if key == "data":
            node[key] = [len(record.data), len(part)]
            record.data.extend(part)
            record.data.extend(bytes(-len(part) % ALIGNMENT))
        elif key in ("items", "fields") and isinstance(part, dict):
            node[key] = [[_to_json(each, (*path, pair[0]), record) for each in pair] for pair in part.items()]
        else:
            node[key] = _to_json(part, path, record)
    return node


def _take_apart(value: Any, classes: Classes) -> dict[str, Any] | str:
    """Return the fields from which `_put_together` makes the value, or else say what the value is."""
    kind = type(value)
    if kind.__name__ in _AS_TEXT and kind.__module__.startswith(("builtins", "datetime", "pathlib")):
        return {"type": kind.__name__, "text": _AS_TEXT[kind.__name__][0](value)}
    if kind in (bytes, bytearray):
        return {"type": kind.__name__, "data": value}
    if isinstance(value, torch.Tensor):
        plain = unwrap(value)
        is_special = plain.layout != torch.strided or plain.is_quantized or plain.is_nested or plain.is_meta
        if is_special or type(plain) is not torch.Tensor:
            return "a special kind of tensor"
        packed = torch.empty(plain.shape, dtype=plain.dtype, device="cpu").copy_(plain.detach())
        data = packed.view(-1).view(torch.uint8).numpy().data
        array = {"dtype": str(plain.dtype), "shape": list(plain.shape), "data": data}
        return {"type": "tensor", "class": _class_name(value, classes), **array, "fields": vars(value)}
    if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        if value.dtype.hasobject:
            return "an array of Python objects"
        numbers = np.asarray(value)
        dtype = np.lib.format.dtype_to_descr(numbers.dtype)
        form = "ndarray" if isinstance(value, np.ndarray) else "scalar"
        return {"type": form, "dtype": dtype, "shape": list(numbers.shape), "data": numbers.tobytes()}
    if isinstance(value, PIL.Image.Image):
        pixels = {"mode": value.mode, "size": list(value.size), "data": value.tobytes()}
        palette = value.palette and [value.getpalette(None), value.palette.mode]
        return {"type": "pil", **pixels, "palette": palette, "transparency": value.info.get("transparency")}
    if isinstance(value, enum.Enum):
        return {"type": "enum", "class": _class_name(value, classes), "value": value.value}
    if isinstance(value, Mapping | tuple | list | set | frozenset):
        value = dict(value) if isinstance(value, Mapping) and not isinstance(value, dict) else value
        keys = value if isinstance(value, dict) else ()  # some dicts offer their items as attributes too
        if any(name not in keys for name in getattr(value, "__dict__", ())):
            return f"a {kind.__name__} with attributes"
        if isinstance(value, dict):
            return {"type": "mapping", "class": _class_name(value, classes), "items": value}
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
        return {"type": "collection", "class": _class_name(value, classes), "items": items}
    if (fields := attributes(value)) is not None:
        return {"type": "dataclass", "class": _class_name(value, classes), "fields": fields}
    return f"a {kind.__name__}"


def _class_name(value: Any, classes: Classes) -> str:
    """Return the name of the value's class, and add the class to `classes` unless every reader knows it."""
    kind: type = type(value)
    if _KNOWN.get(kind.__name__) is kind:
        return kind.__name__
    module = kind.__module__.rpartition(".")[2]
    # A script is __main__ only while it is the one that runs, so it goes by its file's name.
    if module in ("__main__", "__mp_main__"):
        module = pathlib.Path(getattr(sys.modules.get(module), "__file__", None) or module).stem
    name = f"{module}.{kind.__qualname__}"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        name += f"({', '.join(value._fields)})"
    classes[name] = partial(kind, value.default_factory) if isinstance(value, defaultdict) else kind
    return name


def decode(record: Record) -> Any:
    """Return the sample that `encode` was given. Its large arrays are views of the record's data."""
    return json.loads(record.text, object_hook=partial(_put_together, record))


def _put_together(record: Record, node: dict[str, Any]) -> Any:
    """Turn one JSON object into its value. Those inside it have been turned already."""
    if "data" in node:
        offset, size = node["data"]
        data = np.frombuffer(record.data, np.uint8, size, offset)
        data = data.copy() if size < MIN_MAPPED_BYTES else data
    if "class" in node:
        make = _KNOWN.get(node["class"]) or record.classes[node["class"]]
    match kind := node["type"]:
        case "tensor" if node["dtype"] == "torch.uint8":  # a picture, for which NumPy's reshape is quicker
            value = torch.from_numpy(data.reshape(node["shape"])).as_subclass(make)
        case "tensor":
            flat = torch.from_numpy(data) if size else torch.empty(0, dtype=torch.uint8, device="cpu")
            value = flat.view(_DTYPES[node["dtype"]]).view(node["shape"]).as_subclass(make)
        case "dataclass":
            value = object.__new__(make)  # calling the class would run its __post_init__ a second time
        case "collection":
            return (make._make if hasattr(make, "_make") else make)(node["items"])  # for a named tuple
        case "mapping":
            return make(dict(node["items"]))
        case "enum":
            return make(node["value"])
        case "bytes" | "bytearray":
            return data.tobytes() if kind == "bytes" else bytearray(data)
        case "ndarray" | "scalar":
            array = data.view(np.lib.format.descr_to_dtype(node["dtype"]))
            return array[0] if kind == "scalar" else array.reshape(node["shape"])
        case "pil":
            image = PIL.Image.frombytes(node["mode"], tuple(node["size"]), data.tobytes())
            if node["palette"]:
                image.putpalette(*node["palette"])
            if node["transparency"] is not None:
                image.info["transparency"] = node["transparency"]
            return image
        case _:
            return _AS_TEXT[kind][1](node["text"])
    for name, part in node["fields"]:
        object.__setattr__(value, name, part)  # a dataclass may be frozen
    return value
