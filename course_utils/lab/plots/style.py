"""The look of every figure. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import matplotlib as mpl
from cycler import cycler

BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00"),
    *("#56B4E9", "#CC79A7", "#F0E442"),
)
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
