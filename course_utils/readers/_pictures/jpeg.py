"""Ordinary JPEG files. libjpeg-turbo decodes as little of one as is asked for."""

import io
import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import PIL.JpegImagePlugin
import simplejpeg
import torch
from torch import Tensor

from .decoding import ORIENTATION_TAG, Refused, check_pixels, cut_off, naming_errors, opened, upright

# The markers of segments. A frame is baseline, extended or progressive.
_FRAMES = (0xC0, 0xC1, 0xC2)
_SCAN = 0xDA
_METADATA = 0xE1
_FURTHER_PICTURES = 0xE2


@dataclass(slots=True)
class Jpeg:
    """A JPEG whose header has been read. `shape` is that of the upright picture."""

    name: str
    source: str | bytes
    shape: tuple[int, int, int]
    orientation: int
    frame: int
    """Where in the file its precision, height and width stand."""
    header_length: int

    def decode(self) -> Tensor:
        pixels, _ = self.decode_box((0, 0, *self.shape[1:]), 1)
        return pixels

    def decode_box(self, box: Sequence[int], reduction: int) -> tuple[Tensor, list[float]]:
        top, left, height, width = box
        rows, columns = (top, top + height), (left, left + width)
        flips_rows, flips_columns = self.orientation in (3, 4, 7, 8), self.orientation in (2, 3, 6, 7)
        if flips_rows:
            rows = self.shape[1] - rows[1], self.shape[1] - rows[0]
        if flips_columns:
            columns = self.shape[2] - columns[1], self.shape[2] - columns[0]
        down, y = _covering(*rows, reduction, flips_rows)
        across, x = _covering(*columns, reduction, flips_columns)
        if self.orientation > 4:
            rows, down, across = columns, across, down
        # The colour of a row is blended with that of the next two.
        pixels = self._decode_rows(rows[1] + 2 * reduction, reduction)[down, across]
        if self.orientation > 1:  # A pixel is moved as one word, which is several times as quick.
            words = pixels.view(f"u{pixels.shape[2]}")
            pixels = upright(words, self.orientation).copy().view(np.uint8)[..., :3]
        return torch.from_numpy(pixels.transpose(2, 0, 1)), [y, x, height / reduction, width / reduction]

    def _decode_rows(self, count: int, reduction: int) -> np.ndarray:
        """Decode the first `count` of the stored rows, as (H, W, C)."""
        content = self.source
        if isinstance(content, str):
            with open(content, "rb", buffering=0) as file:
                content = file.read()
        height, width = self.shape[:0:-1] if self.orientation > 4 else self.shape[1:]
        if not content.startswith(struct.pack(">BHH", 8, height, width), self.frame):
            raise Refused(f"{self.name} has changed since it was opened. Open it again.")
        has_end_marker = content.rfind(b"\xff\xd9") >= self.header_length
        if not has_end_marker or height * width > 512 * len(content):  # 64 pixels take at least one bit
            raise cut_off(self.name, width, height)
        data: Any = content
        if count < height:  # The decoder stops at the height that the header gives.
            data = bytearray(content)
            struct.pack_into(">H", data, self.frame + 1, count)
        colours = "GRAY" if self.shape[0] == 1 else "RGB" if self.orientation == 1 else "RGBX"
        size = (math.ceil(side / reduction) for side in (min(count, height), width))
        with naming_errors(self.name):
            pixels = simplejpeg.decode_jpeg(data, colours, False, False, *size, strict=False)
        if pixels[-1, -1, :3].tobytes() in (b"\x80", b"\x80\x80\x80") and _ends_early(content):
            raise cut_off(self.name, width, height)  # the decoder paints what is missing in that grey
        return pixels


def _covering(start: int, end: int, reduction: int, is_flipped: bool) -> tuple[slice, float]:
    """Return the shrunken pixels that cover a range, and where it begins among them once they are upright."""
    first, last = start // reduction, math.ceil(end / reduction)
    return slice(first, last), last - end / reduction if is_flipped else start / reduction - first


def _ends_early(content: bytes) -> bool:
    try:
        simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return "premature end" in str(error).lower()
    return False


def open_jpeg(name: str, source: str | bytes, mode: str | None, exif: bool, max_pixels: int) -> Jpeg | None:
    """Read the header. Return None unless it is a JPEG that gives `mode` with no conversion afterwards."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        places = _segments(file)
        header_length = file.tell()
        frame = next((places[marker] for marker in _FRAMES if marker in places), None)
        if frame is None:
            return None
        file.seek(frame)
        bits, height, width, channels = struct.unpack(">BHHB", file.read(6))
        if bits != 8 or (channels, mode) not in ((1, None), (1, "L"), (1, "RGB"), (3, None), (3, "RGB")):
            return None
        orientation = 1
        if _METADATA in places or (mode is None and _FURTHER_PICTURES in places):
            file.seek(0)
            with naming_errors(name):
                header = PIL.JpegImagePlugin.JpegImageFile(file)
                orientation = header.getexif().get(ORIENTATION_TAG, 1) if exif else 1
            file.seek(0)
            if mode is None and "mp" in header.info and is_stereo(file.read()):
                return None
    check_pixels(name, width, height, max_pixels)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    size = (width, height) if orientation > 4 else (height, width)
    return Jpeg(name, source, (len(mode) if mode else channels, *size), orientation, frame, header_length)


def is_stereo(content: bytes) -> bool:
    """Tell whether a second picture of the same size follows. A phone adds only smaller ones."""
    # An editor may have cut them off, which does the photograph no harm.
    with suppress(Exception), opened(content, ["JPEG"]) as frames:
        size = frames.size
        for number in range(1, frames.n_frames):
            frames.seek(number)  # after which an older Pillow still gives the first frame's size
            with opened(content[frames.offset :], ["JPEG"]) as frame:
                if frame.size == size:
                    return True
    return False


def _segments(file: IO[bytes]) -> dict[int, int]:
    """Return where the content of each kind of segment begins, or nothing unless this is a whole header."""
    places: dict[int, int] = {}
    if file.read(2) == b"\xff\xd8":
        while len(start := file.read(4)) == 4 and start[0] == 0xFF:
            if start[1] == _SCAN:
                return places
            places[start[1]] = file.tell()
            file.seek(max(0, int.from_bytes(start[2:]) - 2), io.SEEK_CUR)
    return {}
