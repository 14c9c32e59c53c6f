"""Turning a sample into a line of JSON and the bytes of its arrays, and back. Neither way uses pickle."""

import datetime
import enum
import functools
import json
import math
import pathlib
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
import xxhash
from torchvision import tv_tensors

from .._core.tree import Attribute, Path, attributes, show
from ..targets import Disparity, Flow, Label, Visibility, unwrap

# Every array starts at a multiple of this many bytes, which suits any dtype and vector instruction.
ALIGNMENT = 64
# A smaller array is copied: that is quicker than a mapping, and a label then keeps no picture alive.
MIN_MAPPED_BYTES = 2**16
# What makes an instance of each class, by the name that records use.
Classes = dict[str, Any]

_KNOWN_CLASSES: Classes = {
    kind.__name__: kind
    for kind in (
        tv_tensors.Image,
        tv_tensors.Mask,
        tv_tensors.Video,
        tv_tensors.KeyPoints,
        tv_tensors.BoundingBoxes,
        tv_tensors.BoundingBoxFormat,
        Flow,
        Disparity,
        Visibility,
        Label,
        torch.Tensor,
        tuple,
        dict,
        set,
        frozenset,
    )
}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
# The values that are stored as text: for each name, how to write one and how to read it.
_AS_TEXT: dict[str, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    "int": (hex, functools.partial(int, base=16)),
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
    encoder = _Encoder(name)
    text = json.dumps(encoder.node(sample, ()), ensure_ascii=False, separators=(",", ":"))
    return Record(f"{text}\n".encode("utf-8", "surrogatepass"), encoder.data, encoder.classes)


def decode(record: Record) -> Any:
    """Return the sample that `encode` was given. Its large arrays are views of the record's data."""
    return json.loads(record.text, object_hook=functools.partial(_decode_node, record))


class _Encoder:
    """Describes the parts of one sample as JSON values, and collects its arrays and classes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.data = bytearray()
        self.classes: Classes = {}

    def node(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if _is_json_scalar(value):
            return value
        if kind is list:
            return self._items(value, path)
        if kind.__name__ in _AS_TEXT and kind.__module__.startswith(("builtins", "datetime", "pathlib")):
            write, _ = _AS_TEXT[kind.__name__]
            return {"type": kind.__name__, "text": write(value)}
        if kind in (bytes, bytearray):
            return {"type": kind.__name__, "data": self._store(value)}
        if isinstance(value, torch.Tensor):
            return self._tensor(value, path)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value, path)
        if isinstance(value, PIL.Image.Image):
            return self._pil_image(value, path)
        if isinstance(value, enum.Enum):
            return {"type": "enum", "class": self._class(value), "value": self.node(value.value, path)}
        if isinstance(value, dict | tuple | list | set | frozenset):
            return self._collection(value, path)
        if isinstance(value, Mapping):
            return self._collection(dict(value), path)
        if (fields := attributes(value)) is not None:
            return {"type": "dataclass", "class": self._class(value), "fields": self._pairs(fields, path)}
        raise self._refusal(
            path,
            f"a {kind.__name__}",
            "Give arrays, pictures, numbers, strings or paths, in dicts, lists, tuples or dataclasses.",
        )

    def _collection(self, value: Any, path: Path) -> dict[str, Any]:
        keys = value if isinstance(value, dict) else ()  # some dicts offer their items as attributes too
        if any(name not in keys for name in getattr(value, "__dict__", ())):
            raise self._refusal(
                path, f"a {type(value).__name__} with attributes", "Use a dict or a dataclass."
            )
        if isinstance(value, dict):
            return {"type": "mapping", "class": self._class(value), "items": self._pairs(value, path)}
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return {"type": "collection", "class": self._class(value), "items": self._items(items, path)}

    def _tensor(self, tensor: torch.Tensor, path: Path) -> dict[str, Any]:
        plain = unwrap(tensor)
        unusual = plain.layout != torch.strided or plain.is_quantized or plain.is_nested or plain.is_meta
        if unusual or type(plain) is not torch.Tensor:
            raise self._refusal(
                path, "a special kind of tensor", "Give a plain, dense tensor or a tv_tensor."
            )
        packed = torch.empty(plain.shape, dtype=plain.dtype, device="cpu").copy_(plain.detach())
        return {
            "type": "tensor",
            "class": self._class(tensor),
            "dtype": str(plain.dtype),
            "shape": list(plain.shape),
            "data": self._store(packed.view(-1).view(torch.uint8).numpy().data),
            "fields": self._pairs(vars(tensor), path),
        }

    def _array(self, array: Any, path: Path) -> dict[str, Any]:
        if array.dtype.hasobject:
            raise self._refusal(path, "an array of Python objects", "Convert it with .tolist().")
        if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
            raise self._refusal(path, f"a {type(array).__name__}", "Give a plain NumPy array.")
        plain = np.asarray(array)
        return {
            "type": "ndarray" if isinstance(array, np.ndarray) else "scalar",
            "dtype": self.node(np.lib.format.dtype_to_descr(plain.dtype), path),
            "shape": list(plain.shape),
            "data": self._store(plain.tobytes()),
        }

    def _pil_image(self, image: PIL.Image.Image, path: Path) -> dict[str, Any]:
        data = self._store(image.tobytes())
        return {
            "type": "pil",
            "mode": image.mode,
            "size": list(image.size),
            "data": data,
            "palette": image.palette and [image.getpalette(None), image.palette.mode],
            "transparency": self.node(image.info.get("transparency"), path),
        }

    def _items(self, items: Any, path: Path) -> list[Any]:
        return [self.node(item, (*path, position)) for position, item in enumerate(items)]

    def _pairs(self, mapping: dict[Any, Any], path: Path) -> list[Any]:
        pairs = []
        for key, value in mapping.items():
            plain_key = str(key) if isinstance(key, Attribute) else key
            pairs.append([self.node(plain_key, (*path, key)), self.node(value, (*path, key))])
        return pairs

    def _store(self, content: bytes | memoryview) -> list[int]:
        """Add the bytes of an array, and return their offset and their count."""
        offset = len(self.data)
        self.data += content
        self.data += bytes(-len(content) % ALIGNMENT)
        return [offset, len(content)]

    def _class(self, value: Any) -> str:
        """Return the name of the value's class, and keep the class unless every reader knows it."""
        kind: type = type(value)
        if _KNOWN_CLASSES.get(kind.__name__) is kind:
            return kind.__name__
        # A script is __main__ only while it is the one that runs, so it goes by its file's name.
        name = f"{_module_name(kind)}.{kind.__qualname__}"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            name += f"({', '.join(value._fields)})"
        is_defaultdict = isinstance(value, defaultdict)
        self.classes[name] = functools.partial(kind, value.default_factory) if is_defaultdict else kind
        return name

    def _refusal(self, path: Path, what: str, advice: str) -> TypeError:
        return TypeError(f"{show(path, self.name)} is {what}, which a cache cannot store. {advice}")


def _module_name(kind: type) -> str:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file and kind.__module__ in ("__main__", "__mp_main__"):
        return pathlib.Path(file).stem
    return kind.__module__.rpartition(".")[2]


def _is_json_scalar(value: Any) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    if type(value) is int:
        return value.bit_length() < 64
    return value is None or type(value) in (str, bool)


def _decode_node(record: Record, node: dict[str, Any]) -> Any:
    """Turn one JSON object into its value. Those inside it have been turned already."""
    kind = node["type"]
    if kind in _AS_TEXT:
        _, read = _AS_TEXT[kind]
        return read(node["text"])
    if "data" in node:
        offset, size = node["data"]
        data = np.frombuffer(record.data, np.uint8, size, offset)
        data = data.copy() if size < MIN_MAPPED_BYTES else data
    if "class" not in node:
        return _decode_data(node, data)
    make = _KNOWN_CLASSES.get(node["class"]) or record.classes[node["class"]]
    match kind:
        case "tensor":
            tensor = _decode_tensor(node, data).as_subclass(make)
            vars(tensor).update(node["fields"])
            return tensor
        case "collection":
            is_named_tuple = hasattr(make, "_make")
            return make._make(node["items"]) if is_named_tuple else make(node["items"])
        case "mapping":
            return make(dict(node["items"]))
        case "enum":
            return make(node["value"])
        case "dataclass":
            instance = object.__new__(make)  # calling the class would run its __post_init__ a second time
            for name, value in node["fields"]:
                object.__setattr__(instance, name, value)  # it may be frozen
            return instance
    raise ValueError(f"The cache holds a value of the unknown type {kind!r}.")


def _decode_tensor(node: dict[str, Any], data: np.ndarray) -> torch.Tensor:
    dtype = _DTYPES[node["dtype"]]
    if dtype is torch.uint8:  # a picture, for which NumPy's reshape is quicker
        return torch.from_numpy(data.reshape(node["shape"]))
    if not data.size:
        return torch.empty(0, dtype=dtype, device="cpu").view(node["shape"])
    return torch.from_numpy(data).view(dtype).view(node["shape"])


def _decode_data(node: dict[str, Any], data: np.ndarray) -> Any:
    match node["type"]:
        case "bytes":
            return data.tobytes()
        case "bytearray":
            return bytearray(data)
        case "ndarray":
            return data.view(np.lib.format.descr_to_dtype(node["dtype"])).reshape(node["shape"])
        case "scalar":
            return data.view(np.lib.format.descr_to_dtype(node["dtype"]))[0]
        case "pil":
            image = PIL.Image.frombytes(node["mode"], tuple(node["size"]), data.tobytes())
            if node["palette"]:
                image.putpalette(*node["palette"])
            if node["transparency"] is not None:
                image.info["transparency"] = node["transparency"]
            return image
    raise ValueError(f"The cache holds a value of the unknown type {node['type']!r}.")
