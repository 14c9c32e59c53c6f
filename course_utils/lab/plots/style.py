"""The look of every figure. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import matplotlib as mpl
from cycler import cycler

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
SKY = "#56B4E9"
PINK = "#CC79A7"
YELLOW = "#F0E442"
COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW]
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
