"""The charts, judged by the pixels that they draw."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

from course_utils import lab


@pytest.mark.parametrize("joined", [True, False])
@pytest.mark.parametrize("length", [10, 2000])
def test_every_series_of_curves_is_visible(length, joined, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    lab.curves({"low": [0] * length, "high": [1] * length}, "Title", "x", "y", joined=joined)
    figure = plt.gcf()
    figure.legends[0].remove()
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[..., :3] / 255
    plt.close(figure)
    for colour in ("C0", "C1"):
        assert (np.abs(pixels - to_rgb(colour)).max(axis=2) < 0.1).sum() > 50


@pytest.mark.parametrize(("second", "places"), [("main", []), ("worker", ["main process", "worker process"])])
def test_stages_say_where_they_run_only_if_that_differs(second, places, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    lab.diagrams.stages("Title", ("main", "read", ""), (second, "stack", ""))
    texts = [text.get_text() for text in plt.gca().texts]
    plt.close()
    assert [text for text in texts if "process" in text] == places


def test_charts_take_more_series_than_there_are_markers(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    names = list("abcdefgh")
    lab.curves({name: [0, 1] for name in names}, "Title", "x", "y")
    assert [text.get_text() for text in plt.gcf().legends[0].texts] == names
    lab.spread({name: {"row": [0, 1]} for name in names}, "Title", "x")
    assert [text.get_text() for text in plt.gcf().legends[0].texts] == [*names, "mean"]
    plt.close("all")
