"""Finding the ids of a mask in a decoded picture."""

from collections.abc import Mapping, Sequence

import numpy as np

from .decoding import Picture, opaque

Colours = Mapping[Sequence[int], int]


def find_ids(name: str, picture: Picture, colours: Colours | None) -> np.ndarray:
    """Return the ids as (H, W, layers)."""
    bands = picture.bands
    alpha = picture.alpha
    if alpha is not None and alpha.min() == alpha.max():
        alpha = None
    if picture.extra is not None and picture.extra.shape[2] > 1:
        raise ValueError(f"{name} has several bands beside its colours. Read them with read_image.")
    if colours is not None:
        ids = _from_colours(name, picture, colours)
    elif alpha is not None and (bands == bands[0, 0]).all():  # only the alpha has a shape
        return _as_integers(name, alpha)
    else:
        if picture.may_be_renumbered:
            _check_greys(name, picture)
        ids = _as_integers(name, _one_band(name, bands) if picture.is_colour else bands)
    has_alpha_keys = colours is not None and len(next(iter(colours))) == 4
    if alpha is not None and not has_alpha_keys:
        hidden = alpha[..., 0] == 0
        if shared := np.intersect1d(ids[hidden], ids[~hidden]).tolist():
            raise ValueError(
                f"{name} gives the id {shared[0]} both to transparent pixels and to painted ones. Pass "
                "colours={(red, green, blue, alpha): id, ...}, or use read_image with mode='RGBA'."
            )
    return ids


def _check_greys(name: str, picture: Picture) -> None:
    """Refuse a grey file that stores other numbers than it shows, since either could be the ids."""
    stored = np.unique(picture.bands)
    shown = picture.display(stored.reshape(1, -1, 1))[0]
    if (shown == shown[:, :1]).all() and (shown[:, 0] != stored).any():
        raise ValueError(
            f"{name} stores {stored[:5].tolist()} for the greys {shown[:5, 0].tolist()}, and in its format "
            "either could be the ids. Pass colours={(grey, grey, grey): id, ...}. If the greys are the ids, "
            "that is colours={(grey, grey, grey): grey for grey in range(256)}."
        )


def _one_band(name: str, bands: np.ndarray) -> np.ndarray:
    """Return the grey of a colour picture, all of whose bands must be equal."""
    if (bands != bands[..., :1]).any():
        rows = bands.reshape(-1, bands.shape[2])
        step = max(1, len(rows) // 10_000)
        some = sorted({tuple(row) for row in rows[::step].tolist()})[:4]
        raise ValueError(
            f"{name} is colour-coded, with colours such as {', '.join(map(str, some))}, and does not say "
            "their ids. Pass colours={(red, green, blue): id, ...}, or use the dataset's file of ids."
        )
    return bands[..., :1]


def _as_integers(name: str, ids: np.ndarray) -> np.ndarray:
    """Cast to uint8 if the ids are stored in a byte, and else to int32, or to int64 if they need it."""
    if ids.dtype == np.uint8:
        return ids
    if ids.dtype.kind == "f" and (ids != ids.round()).any():
        raise ValueError(f"{name} holds fractions or NaN, which are not ids. Read it with read_image.")
    lowest = ids.min().item()
    highest = ids.max().item()
    for dtype in ("uint8", "int32") if ids.itemsize == 1 else ("int32", "int64"):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return ids.astype(dtype)
    raise ValueError(f"{name} holds values from {lowest} to {highest}, too large for ids. Use read_image.")


def _from_colours(name: str, picture: Picture, colours: Colours) -> np.ndarray:
    lengths = {len(colour) if isinstance(colour, tuple) else None for colour in colours or ()}
    if lengths not in ({3}, {4}):
        raise TypeError(
            f"colours must map (red, green, blue) or (red, green, blue, alpha) to ids, got {colours!r:.80}."
        )
    pixels = picture.display(picture.bands)
    has_fractions = pixels.dtype.kind == "f" and (pixels != pixels.round()).any()
    if pixels.shape[2] not in (1, 3) or has_fractions or pixels.min() < 0 or pixels.max().item() > 65535:
        raise ValueError(f"{name} is not one picture of 8-bit or 16-bit colours. Read it without colours=.")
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
            f"{name} holds {len(unknown)} colours that are not in colours, such as {unknown[0]}. Add them."
        )
    small = all(0 <= value <= 255 for value in colours.values())
    table = np.array([colours[colour] for colour in found], np.uint8 if small else np.int32)
    return table[inverse].reshape(*pixels.shape[:2], 1)
