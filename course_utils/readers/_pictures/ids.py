"""Finding the ids of a mask in a decoded picture."""

from collections.abc import Mapping, Sequence

import numpy as np

from .decoding import File, Picture, opaque

Colours = Mapping[Sequence[int], int]
_ALPHA_ADVICE = "Pass colours={(red, green, blue, alpha): id, ...}, or use read_image(path, mode='RGBA')."


def find_ids(path: File, picture: Picture, colours: Colours | None) -> tuple[np.ndarray, list[str]]:
    """Return the ids as (H, W, layers), and what to warn of."""
    bands = picture.bands
    alpha = picture.alpha
    has_shape_in_alpha = alpha is not None and alpha.min() != alpha.max()
    notes = []
    if colours is not None:
        ids = _from_colours(path, picture, colours)
    elif alpha is not None and has_shape_in_alpha and (bands == bands[0, 0]).all():
        note = f"{path} has one colour throughout, so its alpha was read as the ids. {_ALPHA_ADVICE}"
        return _as_integers(path, alpha), [note]
    else:
        ids = _as_integers(path, _one_band(path, bands) if picture.is_colour else bands)
        notes += picture.mask_notes
    has_alpha_keys = colours is not None and len(next(iter(colours))) == 4
    if alpha is not None and has_shape_in_alpha and not has_alpha_keys:
        hidden = alpha[..., 0] == 0
        if shared := np.intersect1d(ids[hidden], ids[~hidden]).tolist():
            notes.append(
                f"{path} gives the id {shared[0]} both to transparent pixels and to painted ones, so they "
                f"cannot be told apart in the mask. {_ALPHA_ADVICE}"
            )
    return ids, notes


def _one_band(path: File, bands: np.ndarray) -> np.ndarray:
    """Return the grey of a colour picture, all of whose bands must be equal."""
    if (bands != bands[..., :1]).any():
        rows = bands.reshape(-1, bands.shape[2])
        step = max(1, len(rows) // 10_000)
        some = sorted({tuple(row) for row in rows[::step].tolist()})[:4]
        raise ValueError(
            f"{path} is colour-coded, with colours such as {', '.join(map(str, some))}, and does not say "
            "their ids. Pass colours={(red, green, blue): id, ...}, or use the dataset's file of ids."
        )
    return bands[..., :1]


def _as_integers(path: File, ids: np.ndarray) -> np.ndarray:
    """Cast to uint8 if the ids are stored in a byte, and else to int32, or to int64 if they need it."""
    if ids.dtype == np.uint8:
        return ids
    if ids.dtype.kind == "f" and (ids != ids.round()).any():
        raise ValueError(f"{path} holds fractions or NaN, which are not ids. Read it with read_image.")
    lowest = ids.min().item()
    highest = ids.max().item()
    for dtype in ("uint8", "int32") if ids.itemsize == 1 else ("int32", "int64"):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return ids.astype(dtype)
    raise ValueError(f"{path} holds values from {lowest} to {highest}, too large for ids. Use read_image.")


def _from_colours(path: File, picture: Picture, colours: Colours) -> np.ndarray:
    lengths = {len(colour) if isinstance(colour, tuple) else None for colour in colours or ()}
    if lengths not in ({3}, {4}):
        raise TypeError(
            f"colours must map (red, green, blue) or (red, green, blue, alpha) to ids, got {colours!r:.80}."
        )
    pixels = picture.display(picture.bands)
    has_fractions = pixels.dtype.kind == "f" and (pixels != pixels.round()).any()
    if pixels.shape[2] not in (1, 3) or has_fractions or pixels.min() < 0 or pixels.max().item() > 65535:
        raise ValueError(f"{path} is not one picture of 8-bit or 16-bit colours. Read it without colours=.")
    channels = list(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).transpose(2, 0, 1))
    if lengths == {4}:
        alpha = np.full_like(pixels, opaque(pixels.dtype)) if picture.alpha is None else picture.alpha
        channels.append(alpha[..., 0])
    # Each colour is packed into one number, so that only the distinct ones need to be looked up.
    packed = np.zeros((*pixels.shape[:2], 4), np.uint16)
    packed[..., : len(channels)] = np.dstack(channels)
    codes, inverse = np.unique(packed.view(np.uint64), return_inverse=True)
    distinct = codes.view(np.uint16).reshape(-1, 4)[:, : len(channels)]
    is_widened = distinct.max() > 255 and (distinct % 257 == 0).all()  # 8-bit colours, saved in 16 bits
    if is_widened and max(map(max, colours)) <= 255:
        distinct = distinct // 257
    found = [tuple(colour) for colour in distinct.tolist()]
    if unknown := sorted(colour for colour in found if colour not in colours):
        raise ValueError(
            f"{path} holds {len(unknown)} colours that are not in colours, such as {unknown[0]}. Add them."
        )
    small = all(0 <= value <= 255 for value in colours.values())
    table = np.array([colours[colour] for colour in found], np.uint8 if small else np.int32)
    return table[inverse].reshape(*pixels.shape[:2], 1)
