"""The look of every figure."""

import matplotlib as mpl
from cycler import cycler

from ..._viewing.colours import COLOURS

GREY = "#555555"


def use_style() -> None:
    mpl.rcParams.update(
        {
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 10.5,
            "figure.constrained_layout.use": True,
            "figure.dpi": 100,
            "figure.facecolor": "white",
            "figure.titlesize": 12,
            "figure.titleweight": "bold",
            "font.size": 10,
            "legend.frameon": False,
        }
    )
