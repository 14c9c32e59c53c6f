"""Turning images, masks and fields into colours. Panels of one name share one scale."""

import math
from collections import defaultdict
from collections.abc import Iterable

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.colors import hsv_to_rgb, to_rgb
from torch import Tensor
from torchvision.tv_tensors import Image, Mask

from .._core.leaves import Heatmap
from ..targets import Flow
from .colours import PALETTE
from .panels import Panel

IGNORED = "white"
NOT_FINITE = {Image: "magenta", Flow: "black", Heatmap: "silver"}
MASK_OPACITY = 0.5
MAX_SIDE = 1024  # a picture of twice this size or more is thinned out, as no panel could show its pixels


class Painter:
    """The scales and colours of one figure. It appends to `notes` what a viewer needs to read them."""

    def __init__(self, panels: list[Panel], notes: list[str]) -> None:
        groups = defaultdict(list)
        for panel in panels:
            if panel.kind is not Mask:
                groups[_group(panel)].append(panel)
        self._ranges = {key: _choose_range(members, notes) for key, members in groups.items()}
        masks = [panel.pixels if panel.kind is Mask else panel.mask for panel in panels]
        ids = {
            value for mask in masks if mask is not None and len(mask) == 1 for value in mask.unique().tolist()
        }
        classes = sorted(value for value in ids if value > 0 and value != 255)
        self.mask_colours = {value: PALETTE[rank % len(PALETTE)] for rank, value in enumerate(classes)}
        self.mask_colours |= {value: IGNORED for value in sorted(ids) if value < 0 or value == 255}

    def paint(self, panel: Panel) -> np.ndarray:
        """Return the panel's picture as (H, W, 3) floats from 0 to 1."""
        pixels = _thin_out(panel.pixels)
        if panel.kind is Mask:
            return self._overlay(np.zeros((*pixels.shape[1:], 3)), pixels, opacity=1)
        low, high = self._ranges[_group(panel)]
        values = pixels.double().numpy()
        known = np.isfinite(values).all(0)
        scaled = (np.where(known, values, 0) - low) / (high - low or 1)
        if panel.kind is Flow:
            picture = _flow_colours(*scaled)
        elif panel.kind is Heatmap:
            picture = mpl.colormaps["viridis"](scaled[0])[..., :3]
        else:
            picture = np.broadcast_to(scaled, (3, *known.shape)).transpose(1, 2, 0).clip(0, 1)
        picture[~known] = to_rgb(NOT_FINITE[panel.kind])
        if panel.mask is None:
            return picture
        return self._overlay(picture, _thin_out(panel.mask), MASK_OPACITY)

    def _overlay(self, picture: np.ndarray, mask: Tensor, opacity: float) -> np.ndarray:
        layers = mask.numpy()
        regions: Iterable[tuple[np.ndarray, str]]
        if len(layers) == 1:
            regions = ((layers[0] == value, colour) for value, colour in self.mask_colours.items())
        else:
            regions = ((layer != 0, PALETTE[index % len(PALETTE)]) for index, layer in enumerate(layers))
        for region, colour in regions:
            picture[region] += opacity * (np.array(to_rgb(colour)) - picture[region])
        return picture


def _group(panel: Panel) -> tuple[str, type, torch.dtype]:
    return panel.name, panel.kind, panel.pixels.dtype


def _thin_out(pixels: Tensor) -> Tensor:
    step = max(1, max(pixels.shape[-2:]) // MAX_SIDE)
    start = step // 2 if min(pixels.shape[-2:]) >= step else 0
    return pixels[:, start::step, start::step]


def _choose_range(panels: list[Panel], notes: list[str]) -> tuple[float, float]:
    """Return the values at the two ends of the panels' scale, and say so unless they are the usual ones."""
    name, kind, dtype = _group(panels[0])
    planes = [panel.pixels.double().norm(dim=0) if kind is Flow else panel.pixels for panel in panels]
    if not all(plane.isfinite().all() for plane in planes):
        notes.append(f"{name} is {NOT_FINITE[kind]} where it is NaN or infinite.")
        planes = [plane[plane.isfinite()] for plane in planes]
    ends = [end.item() for plane in planes if plane.numel() for end in plane.aminmax()]
    if not ends:
        return 0, 1
    low, high = min(ends), max(ends)
    if kind is Flow:
        notes.append(
            f"{name} is red to the right, yellow-green down, cyan to the left and violet up. "
            f"White is 0 px, and the full colour is {high:.3g} px."
        )
        return 0, high
    if kind is Heatmap:
        notes.append(f"{name} runs from {low:.4g} (purple) to {high:.4g} (yellow).")
        return low, high
    white = 255 if dtype == torch.uint8 else 1
    is_nearly_black = low < high < white / 50  # as after dividing by 255 twice
    if low >= 0 and high <= white and not is_nearly_black:
        return 0, white
    notes.append(f"{name} was rescaled for display: its values run from {low:.4g} to {high:.4g}.")
    return low, high


def _flow_colours(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give the direction as hue and the length, from 0 to 1, as saturation."""
    hue = np.arctan2(y, x) / (2 * math.pi) % 1
    return hsv_to_rgb(np.stack([hue, np.hypot(x, y).clip(0, 1), np.ones_like(hue)], axis=-1))
