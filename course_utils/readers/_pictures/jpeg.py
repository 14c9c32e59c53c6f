"""Ordinary JPEG files. libjpeg-turbo decodes as little of one as is asked for."""

import io
import math
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np
import PIL.JpegImagePlugin
import simplejpeg

from .decoding import (
    ORIENTATION_TAG,
    Refused,
    check_length,
    check_pixels,
    cut_off,
    naming_errors,
    opened,
    upright,
)

# The markers of segments. A frame is baseline, extended or progressive.
_FRAMES = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE = 0xC2
_SCAN = 0xDA
_SCAN_HEADER_BYTES = 10  # for three channels
_RESTART_INTERVAL = 0xDD
_RESTART = 0xD0  # the first of eight markers, which take turns
_METADATA = 0xE1
_FURTHER_PICTURES = 0xE2


@dataclass(slots=True)
class Jpeg:
    """A JPEG whose header has been read, or a part of one. `shape` is that of its upright pixels."""

    name: str
    source: str | bytes
    shape: tuple[int, int, int]
    orientation: int
    size: tuple[int, int]  # the height and the width of the whole picture, as it is stored
    frame: int  # where in the file its precision and that size stand
    places: dict[int, int]  # where each kind of segment of the header begins
    reduction: int = 1
    corner: tuple[int, int] = (0, 0)  # of the part, among the shrunken pixels as they are stored

    def crop(self, box: Sequence[int], reduction: int) -> tuple[Self, list[float]]:
        top, rows, y = _covering(box[0], box[2], self.shape[1], reduction, self.orientation in (3, 4, 7, 8))
        left, columns, x = _covering(
            box[1], box[3], self.shape[2], reduction, self.orientation in (2, 3, 6, 7)
        )
        corner = (left, top) if self.orientation > 4 else (top, left)
        part = replace(self, shape=(self.shape[0], rows, columns), reduction=reduction, corner=corner)
        return part, [y, x, box[2] / reduction, box[3] / reduction]

    def decode(self) -> np.ndarray:
        top, left = self.corner
        rows, columns = self.shape[:0:-1] if self.orientation > 4 else self.shape[1:]
        # The colour of a row is blended with that of two more on either side.
        first, pixels = self._decode_rows((top - 2) * self.reduction, (top + rows + 2) * self.reduction)
        top -= first // self.reduction
        pixels = pixels[top : top + rows, left : left + columns]
        if self.orientation > 1:  # A pixel is moved as one word, which is several times as quick.
            words = pixels.view(f"u{pixels.shape[2]}")
            pixels = upright(words, self.orientation).copy().view(np.uint8)[..., :3]
        return pixels.transpose(2, 0, 1)

    def _decode_rows(self, start: int, end: int) -> tuple[int, np.ndarray]:
        """Decode the stored rows up to `end`, from `start` or before. Return the first, and (H, W, C)."""
        content = _read(self.source) if isinstance(self.source, str) else bytearray(self.source)
        height, width = self.size
        if not content.startswith(struct.pack(">BHH", 8, height, width), self.frame):
            raise Refused(f"{self.name} has changed since it was opened. Open it again.")
        check_length(self.name, "JPEG", content, self.places[_SCAN], width, height)
        first = self._drop_rows(content, start) if start > 0 and _RESTART_INTERVAL in self.places else 0
        count = min(end, height) - first
        struct.pack_into(">H", content, self.frame + 1, count)  # the decoder stops at the header's height
        colours = "GRAY" if self.shape[0] == 1 else "RGB" if self.orientation == 1 else "RGBX"
        size = math.ceil(count / self.reduction), math.ceil(width / self.reduction)
        with naming_errors(self.name):
            pixels = simplejpeg.decode_jpeg(content, colours, False, False, *size, strict=False)
        if pixels[-1, -1, :3].tobytes() in (b"\x80", b"\x80\x80\x80") and _ends_early(content):
            raise cut_off(self.name, width, height)  # the decoder paints what is missing in that grey
        return first, pixels

    def _drop_rows(self, content: bytearray, count: int) -> int:
        """Cut up to `count` rows off the top of a file with restart markers, and return how many.

        Decoding can begin at such a marker. Many phones put one before each row of blocks.
        """
        scan, channels = self.places[_SCAN], content[self.frame + 5]
        (interval,) = struct.unpack_from(">H", content, self.places[_RESTART_INTERVAL])
        if not interval or _PROGRESSIVE in self.places or content[scan] != channels:  # or has further scans
            return 0
        sampling = content[self.frame + 7 : self.frame + 16 : 3] if channels > 1 else b"\x11"
        block_width, block_height = 8 * max(x >> 4 for x in sampling), 8 * max(x & 15 for x in sampling)
        across = math.ceil(self.size[1] / max(8, block_width))
        rows = count // max(8, block_height)
        rows -= rows % (interval // math.gcd(interval, across))  # only these rows begin at a marker
        if not rows:
            return 0
        dropped = rows * across // interval
        start = scan + 4 + 2 * channels
        data = np.frombuffer(content[start:], np.uint8)
        markers = np.flatnonzero(data[:-1] == 0xFF) + 1
        markers = markers[data[markers] & 0xF8 == _RESTART]
        if not np.array_equal(data[markers[:dropped]] % 8, np.arange(dropped) % 8):
            return 0  # with a marker missing, the picture would be shifted
        data[markers] = _RESTART + (data[markers] - dropped % 8) % 8
        content[start:] = data[markers[dropped - 1] + 1 :].data
        return rows * block_height


def _covering(start: int, length: int, side: int, reduction: int, is_flipped: bool) -> tuple[int, int, float]:
    """Return the first stored pixel and the number that cover a range, and where it begins once upright."""
    start = side - start - length if is_flipped else start
    end = (start + length) / reduction
    first, last = start // reduction, math.ceil(end)
    return first, last - first, last - end if is_flipped else start / reduction - first


def _read(path: str) -> bytearray:
    with open(path, "rb", buffering=0) as file:
        content = bytearray(os.fstat(file.fileno()).st_size)
        file.readinto(content)
    return content


def _ends_early(content: bytearray) -> bool:
    try:
        simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return "premature end" in str(error).lower()
    return False


def open_jpeg(name: str, source: str | bytes, mode: str | None, exif: bool, max_pixels: int) -> Jpeg | None:
    """Read the header. Return None unless it is a JPEG that gives `mode` with no conversion afterwards."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        places = _segments(file)
        frame = next((places[marker] for marker in _FRAMES if marker in places), None)
        if frame is None:
            return None
        file.seek(frame)
        bits, height, width, channels = struct.unpack(">BHHB", file.read(6))
        if bits != 8 or (channels, mode) not in ((1, None), (1, "L"), (1, "RGB"), (3, None), (3, "RGB")):
            return None
        file.seek(0)
        try:
            simplejpeg.decode_jpeg_header(file.read(places[_SCAN] + _SCAN_HEADER_BYTES))
        except (ValueError, KeyError):  # it gives up at a flaw that Pillow passes over, such as a bad profile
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
    shape = len(mode) if mode else channels, *((width, height) if orientation > 4 else (height, width))
    return Jpeg(name, source, shape, orientation, (height, width), frame, places)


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
    place = 2 + 4  # after the signature, and a segment's marker and length
    if file.read(2) == b"\xff\xd8":
        while len(start := file.read(4)) == 4 and start[0] == 0xFF:
            places[start[1]] = place
            if start[1] == _SCAN:
                return places
            place = file.seek(place + max(0, int.from_bytes(start[2:]) - 2)) + 4
    return {}
