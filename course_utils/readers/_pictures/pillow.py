"""Decoding with Pillow, and getting back the stored values where it gives those that a viewer shows."""

import struct
from typing import Any

import numpy as np
import PIL.Image

from ..._core.pixels import pixels_of
from .decoding import (
    ORIENTATION_TAG,
    File,
    Picture,
    Refused,
    check_pixels,
    grey_levels,
    inexact,
    lookup,
    naming_errors,
    opened,
)
from .lengths import check_length, check_png_rows, jpeg2000_tiles_and_bits

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")


def decode_with_pillow(path: File, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode the first frame of any format but TIFF. With `exact`, a lossy file is refused."""
    with naming_errors(path):
        try:
            with opened(content, _FORMATS) as image:
                check_pixels(path, image.width, image.height, max_pixels)
                check_length(path, image, content)
                if exact:
                    _check_lossless(path, image, content)
                has_more_frames = _has_more_frames(image, content)
                decode = _DECODERS.get(image.format)
                picture = decode(path, image, content) if decode else from_image(image)
                if exif:
                    picture.orientation = image.getexif().get(ORIENTATION_TAG, 1)
        except PIL.UnidentifiedImageError:
            what = f"it begins with {content[:12]!r}" if content else "it is empty"
            raise Refused(
                f"{path} is not a picture that can be read, or its header is cut off: {what}. The formats "
                f"are TIFF, {', '.join(_FORMATS)}."
            ) from None
    if has_more_frames:
        picture.notes.append(
            f"{path} holds several frames, and only the first was read. For the others, save each as a file "
            "of its own, or use PIL.ImageSequence."
        )
    return picture


def from_image(image: Any) -> Picture:
    """Load a PIL image, taking its values for the stored ones."""
    if image.mode == "YCbCr":
        rgb = np.asarray(image.convert("RGB"))
        return Picture(rgb, is_colour=True, luma=np.asarray(image)[..., :1])
    if image.mode in ("CMYK", "LAB"):
        image = image.convert("RGB")
    values = pixels_of(image) if image.mode in ("L", "LA", "RGB", "RGBA") else np.atleast_3d(image)
    picture = Picture(values, is_colour=image.mode.startswith("RGB"))
    if image.mode in ("LA", "PA", "RGBA"):
        picture.bands = values[..., :-1]
        picture.alpha = values[..., -1:]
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
    if image.format == "MPO":  # a camera's preview of the same picture is no loss
        kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002][1:]]
        return any("Thumbnail" not in kind for kind in kinds)
    if image.format == "PPM":  # a file may hold one picture after another
        offset = image.tile[0][2]
        return content.find(content[:offset], offset) > 0
    return getattr(image, "is_animated", False)


def _check_lossless(path: File, image: Any, content: bytes) -> None:
    if image.format in ("JPEG", "MPO"):
        raise inexact(path, "a JPEG")
    if image.format == "WEBP" and not _is_lossless_webp(content):
        raise inexact(path, "a lossy WebP")
    if image.format in ("AVIF", "JPEG2000"):
        raise Refused(
            f"{path} is in the format {image.format}, whose compression may have changed the ids. Export the "
            "mask from its source as PNG. If you know that it was saved without loss, convert it with "
            "imagecodecs.imwrite('mask.png', imagecodecs.imread(path)). An image editor may rescale the ids."
        )


def _is_lossless_webp(content: bytes) -> bool:
    start = 12  # after the signature
    while True:
        kind, length = struct.unpack_from("<4sI", content, start)
        if kind in (b"VP8 ", b"VP8L"):
            return kind == b"VP8L"
        # A frame of an animation holds chunks of its own, after 16 bytes. Chunks are padded to even lengths.
        start += 8 + (16 if kind == b"ANMF" else length + length % 2)


def _decode_png(path: File, image: Any, content: bytes) -> Picture:
    raw_mode = image.tile[0][3]
    if raw_mode in ("LA;16B", "RGB;16B", "RGBA;16B"):  # of which Pillow would keep the high eight bits
        import imagecodecs

        if not any(chunk in content for chunk in (b"eXIf", b"tEXt", b"zTXt", b"iTXt")):
            image.info["exif"] = b""  # or Pillow would decode the file again, to look for it at the end
        values = imagecodecs.png_decode(content)  # a transparent colour comes back as alpha
        count = 1 if raw_mode == "LA;16B" else 3
        alpha = values[..., count:] if values.shape[2] > count else None
        return Picture(values[..., :count], alpha, is_colour=count == 3)
    picture = from_image(image)
    if not picture.bands[-1].any():
        check_png_rows(path, content)  # Pillow leaves missing rows black, in silence
    if raw_mode in ("L;2", "L;4"):
        levels = grey_levels(3 if raw_mode == "L;2" else 15)
        picture = Picture(picture.bands // levels[1], display=lookup(levels))
    _add_transparency(picture, image)
    return picture


def _add_transparency(picture: Picture, image: Any) -> None:
    """Give alpha to a picture whose file names the values that are transparent."""
    transparent = image.info.get("transparency")
    if transparent is None or picture.alpha is not None:
        return
    if image.mode in ("1", "P"):
        picture.alpha = np.asarray(image.convert("RGBA"))[..., 3:]
    else:
        visible = (picture.bands != np.array(transparent)).any(2, keepdims=True)
        picture.alpha = visible.astype(picture.bands.dtype) * np.iinfo(picture.bands.dtype).max


def _decode_gif(path: File, image: Any, content: bytes) -> Picture:
    picture = from_image(image)
    _add_transparency(picture, image)
    # A writer that is given grey ids lists those in use as a palette, in order, and stores their places.
    indices = np.flatnonzero(image.histogram())
    shown = picture.display(indices.reshape(1, -1, 1))[0]
    greys = shown[:, 0].tolist()
    is_renumbered = indices[-1] == len(indices) - 1 and greys == sorted(set(greys))
    if is_renumbered and (shown == shown[:, :1]).all() and greys not in (indices.tolist(), [0, 255]):
        picture.mask_notes.append(
            f"{path} is a GIF that shows the ids {indices.tolist()[:5]} as the greys {greys[:5]}. Saving "
            "grey ids as GIF renumbers them. If the greys are the ids, pass "
            "colours={(grey, grey, grey): grey for grey in range(256)}."
        )
    return picture


def _decode_bmp(path: File, image: Any, content: bytes) -> Picture:
    (header_size,) = struct.unpack_from("<I", content, 14)
    bits = content[24 if header_size == 12 else 28]
    if image.mode not in ("1", "L") or (image.mode, bits) in (("1", 1), ("L", 8)):
        return from_image(image)
    # Pillow drops a grey palette, and then unpacks the wrong number of bits. A tint makes it keep them.
    tinted = bytearray(content)
    tinted[14 + header_size] = 1
    with opened(bytes(tinted), ["BMP"]) as indexed:
        return Picture(np.atleast_3d(indexed), display=lookup(grey_levels(1 if image.mode == "1" else 255)))


def _decode_ppm(path: File, image: Any, content: bytes) -> Picture:
    decoder, _, offset, arguments = image.tile[0]
    if image.mode == "1":  # PBM stores black as 1
        note = (
            f"{path} is a PBM, which stores black as 1 and white as 0, and those ids were read. To choose "
            "them yourself, pass colours={(0, 0, 0): 0, (255, 255, 255): 1} or the reverse."
        )
        return Picture(1 - from_image(image).bands, display=lookup(grey_levels(1)[::-1]), mask_notes=[note])
    if decoder == "raw" or image.mode not in ("L", "I", "RGB"):
        return from_image(image)
    # Pillow stretches the values, and cuts colour to eight bits. It does neither to full-range grey.
    levels = grey_levels(arguments[-1])
    magic = "P2" if decoder == "ppm_plain" else "P5"
    header = f"{magic} {image.width * len(image.getbands())} {image.height} {levels[-1]}\n"
    with opened(header.encode() + content[offset:], ["PPM"]) as grey:
        bands = from_image(grey).bands.reshape(image.height, image.width, -1)
    return Picture(bands, is_colour=image.mode == "RGB", display=lookup(levels))


def _decode_jpeg2000(path: File, image: Any, content: bytes) -> Picture:
    picture = from_image(image)
    _, bits = jpeg2000_tiles_and_bits(content)
    if bits > (kept := 8 * picture.bands.itemsize):
        picture.notes.append(
            f"{path} holds {bits} bits a sample, of which only the highest {kept} were read. Convert it to "
            "TIFF to keep them all."
        )
    return picture


_DECODERS = {
    "PNG": _decode_png,
    "GIF": _decode_gif,
    "BMP": _decode_bmp,
    "PPM": _decode_ppm,
    "JPEG2000": _decode_jpeg2000,
}
