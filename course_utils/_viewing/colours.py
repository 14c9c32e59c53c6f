"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

import matplotlib as mpl
from matplotlib.colors import to_hex

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
SKY = "#56B4E9"
PINK = "#CC79A7"
YELLOW = "#F0E442"
COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW]
# Red and blue come late: over a photograph red looks like orange, and black text is hard to read on blue.
PALETTE = [ORANGE, GREEN, SKY, PINK, YELLOW, RED, BLUE]
PALETTE += [to_hex(mpl.colormaps["tab20b"](index)) for index in (2, 6, 10, 14, 18)]
PALETTE += [to_hex(mpl.colormaps["Set3"](index)) for index in range(8)]
