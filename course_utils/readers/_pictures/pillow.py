"""Decoding with Pillow, and getting back the stored values where it gives those that a viewer shows."""

import math
import struct
import zlib
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image

from ..._core.pixels import pixels_of
from . import decoding
from .decoding import Picture, Refused, grey_levels, lookup, opaque, opened, with_alpha
from .jpeg import is_stereo

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")


def decode_with_pillow(
    name: str, content: bytes, max_pixels: int, *, exif: bool, exact: bool, first_frame: bool
) -> Picture:
    """Decode any format but TIFF. `exact` refuses a lossy file, and `first_frame` allows an animation."""
    with decoding.naming_errors(name):
        try:
            with opened(content, _FORMATS) as image:
                decoding.check_pixels(name, image.width, image.height, max_pixels)
                decoding.check_length(name, image.format, content, image.fp.tell(), *image.size)
                if exact and _may_be_lossy(image, content):
                    raise decoding.inexact(name, f"in the format {image.format}")
                if not first_frame and _has_more_frames(image, content):
                    raise Refused(
                        f"{name} holds several frames. Save each as a file of its own, or read them all with "
                        "PIL.ImageSequence. To see only the first, use read_image with mode='RGB' or 'L'."
                    )
                picture = _DECODERS.get(image.format, _as_loaded)(image, content)
                if exif:
                    picture.orientation = image.getexif().get(decoding.ORIENTATION_TAG, 1)
        except PIL.UnidentifiedImageError:
            what = f"it begins with {content[:12]!r}" if content else "it is empty"
            raise Refused(
                f"{name} is not a picture that can be read, or its header is cut off: {what}. The formats "
                f"are TIFF, {', '.join(_FORMATS)}."
            ) from None
    return picture


def _as_loaded(image: Any, content: bytes = b"") -> Picture:
    """Load a PIL image, taking its values for the stored ones."""
    if image.mode in ("CMYK", "YCbCr"):
        image = image.convert("RGB")
    values = pixels_of(image) if image.mode in ("L", "LA", "RGB", "RGBA") else np.atleast_3d(image)
    picture = with_alpha(values)
    if image.mode == "1":
        picture.bands = (values.view(np.uint8) > 0).view(np.uint8)  # Pillow's true is a byte of 255
        picture.display = lookup(grey_levels(1))
    elif image.mode in ("P", "PA"):
        palette = np.array([*image.getpalette(), 0, 0, 0], np.uint8)  # an index past its end shows black
        picture.display = lookup(palette.reshape(-1, 3))
    elif image.mode.startswith("I"):  # older versions of Pillow widen 16 bits to 32
        picture.bands = values.astype(np.uint16, copy=False)
    return picture


def _has_more_frames(image: Any, content: bytes) -> bool:
    if image.format == "MPO":
        return is_stereo(content)
    if image.format == "PPM":  # a file may hold one picture after another
        offset = image.tile[0][2]
        return content.find(content[:offset], offset) > 0
    return getattr(image, "is_animated", False)


def _may_be_lossy(image: Any, content: bytes) -> bool:
    start = 12  # after a WebP's signature
    while image.format == "WEBP":
        kind, length = struct.unpack_from("<4sI", content, start)
        if kind in (b"VP8 ", b"VP8L"):
            return kind == b"VP8 "
        # A frame of an animation holds chunks of its own, after 16 bytes. Chunks are padded to even lengths.
        start += 8 + (16 if kind == b"ANMF" else length + length % 2)
    return image.format in ("JPEG", "MPO", "AVIF", "JPEG2000")


def _decode_png(image: Any, content: bytes) -> Picture:
    raw_mode = image.tile[0][3]
    if raw_mode in ("LA;16B", "RGB;16B", "RGBA;16B"):  # of which Pillow would keep the high eight bits
        if not any(chunk in content for chunk in (b"eXIf", b"tEXt", b"zTXt", b"iTXt")):
            image.info["exif"] = b""  # or Pillow would decode the file again, to look for it at the end
        return with_alpha(imagecodecs.png_decode(content))  # a transparent colour comes back as alpha
    picture = _as_loaded(image)
    if not picture.bands[-1].any():  # Pillow leaves missing rows black
        _check_png_rows(content)
    if raw_mode in ("L;2", "L;4"):
        levels = grey_levels(3 if raw_mode == "L;2" else 15)
        picture = Picture(picture.bands // levels[1], display=lookup(levels))
    return _with_transparency(picture, image)


def _check_png_rows(content: bytes) -> None:
    width, height, depth, colour = struct.unpack_from(">IIBB", content, 16)
    row_bits = width * depth * {2: 3, 4: 2, 6: 4}.get(colour, 1)
    size = height * (1 + (row_bits + 7) // 8)  # each row begins with a byte that names its filter
    data = bytearray()
    start = 8  # after the signature
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        data += content[start + 8 : start + 8 + length] if kind == b"IDAT" else b""
        start += length + 12  # the length, the type and the checksum take four bytes each
    if len(zlib.decompressobj().decompress(data, size)) < size:
        raise ValueError(f"it does not hold the {width} × {height} pixels it claims")


def _with_transparency(picture: Picture, image: Any) -> Picture:
    """Give alpha to a picture whose file names the values that are transparent."""
    transparent = image.info.get("transparency")
    if transparent is None or picture.alpha is not None:
        return picture
    if image.mode in ("1", "P"):
        picture.alpha = np.asarray(image.convert("RGBA"))[..., 3:]
    else:
        visible = (picture.bands != np.array(transparent)).any(2, keepdims=True)
        picture.alpha = visible.astype(picture.bands.dtype) * np.iinfo(picture.bands.dtype).max
    return picture


def _decode_gif(image: Any, content: bytes) -> Picture:
    picture = _with_transparency(_as_loaded(image), image)
    picture.may_be_renumbered = True
    return picture


def _decode_bmp(image: Any, content: bytes) -> Picture:
    (header_size,) = struct.unpack_from("<I", content, 14)
    bits = content[24 if header_size == 12 else 28]
    if image.mode not in ("1", "L") or (image.mode, bits) in (("1", 1), ("L", 8)):
        return _as_loaded(image)
    # Pillow drops a grey palette, and then unpacks the wrong number of bits. A tint makes it keep them.
    tinted = bytearray(content)
    tinted[14 + header_size] = 1
    with opened(bytes(tinted), ["BMP"]) as indexed:
        return Picture(np.atleast_3d(indexed), display=lookup(grey_levels(1 if image.mode == "1" else 255)))


def _decode_ppm(image: Any, content: bytes) -> Picture:
    decoder, _, offset, arguments = image.tile[0]
    if image.mode == "1":  # PBM stores black as 1
        bits = 1 - _as_loaded(image).bands
        return Picture(bits, display=lookup(grey_levels(1)[::-1]), may_be_renumbered=True)
    if decoder == "raw" or image.mode not in ("L", "I", "RGB"):
        return _as_loaded(image)
    # Pillow stretches the values, and cuts colour to eight bits. It does neither to full-range grey.
    levels = grey_levels(arguments[-1])
    magic = "P2" if decoder == "ppm_plain" else "P5"
    header = f"{magic} {image.width * len(image.getbands())} {image.height} {levels[-1]}\n"
    with opened(header.encode() + content[offset:], ["PPM"]) as grey:
        bands = _as_loaded(grey).bands.reshape(image.height, image.width, -1)
    return Picture(bands, is_colour=image.mode == "RGB", display=lookup(levels))


def _decode_jpeg2000(image: Any, content: bytes) -> Picture:
    start = content.index(b"\xff\x4f\xff\x51", 0 if content.startswith(b"\xff") else content.index(b"jp2c"))
    right, bottom, width, height, left, top, depth = struct.unpack_from(">8x2I8x4I2xB", content, start)
    tiles = math.ceil((right - left) / width) * math.ceil((bottom - top) / height)
    if content.count(b"\xff\x90\x00\x0a") < tiles:  # the decoders leave missing ones black
        raise ValueError(f"it does not hold the {image.width} × {image.height} pixels it claims")
    bits = (depth & 127) + 1
    if bits > 8 and image.mode != "CMYK":  # Pillow would shift grey values, and cut colour to eight bits
        picture = with_alpha(np.atleast_3d(imagecodecs.jpeg2k_decode(content)))
    else:
        picture = _as_loaded(image)
    if picture.alpha is not None and (picture.alpha != opaque(picture.alpha.dtype)).any():
        picture.extra = picture.alpha  # aerial pictures keep infrared there
    return picture


def _decode_avif(image: Any, content: bytes) -> Picture:
    flags = content[content.index(b"av1C") + 6]
    if not flags & 0x40:  # the flag for more than eight bits, which Pillow would cut to eight
        return _as_loaded(image)
    values = np.atleast_3d(imagecodecs.avif_decode(content, index=0))
    levels = grey_levels(4095 if flags & 0x20 else 1023)
    return with_alpha(levels[values])


_DECODERS = {
    "PNG": _decode_png,
    "GIF": _decode_gif,
    "BMP": _decode_bmp,
    "PPM": _decode_ppm,
    "JPEG2000": _decode_jpeg2000,
    "AVIF": _decode_avif,
}
