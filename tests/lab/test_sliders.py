"""`lab.explore`, with real widgets in an IPython shell that records what it is asked to display."""

from types import SimpleNamespace

import ipywidgets
import pytest
import torch
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from course_utils import lab
from course_utils.lab.plots.sliders import WIDGET


class Cell(DisplayPublisher):
    """The outputs of one cell. As after a reload of the page, no later update reaches them."""

    def __init__(self):
        super().__init__()
        self.outputs = []

    def publish(self, data, metadata=None, *, update=False, **_):
        if not update:
            self.outputs.append(data)


@pytest.fixture
def notebook(monkeypatch):
    # A whole shell would take over this process's __main__ and builtins.
    shell = SimpleNamespace(kernel=object(), display_pub=Cell(), displayhook=None)
    sliders = []
    monkeypatch.setattr(InteractiveShell, "initialized", lambda: True)
    monkeypatch.setattr(InteractiveShell, "instance", lambda: shell)
    monkeypatch.setattr(ipywidgets.Widget, "_widget_construction_callback", sliders.append)
    return SimpleNamespace(cell=shell.display_pub, widgets=sliders)


def sliders_of(notebook):
    return [
        each for each in notebook.widgets if isinstance(each, ipywidgets.IntSlider | ipywidgets.FloatSlider)
    ]


def live_figure(notebook):
    model = notebook.cell.outputs[0][WIDGET]["model_id"]
    (box,) = [each for each in notebook.widgets if each.model_id == model]
    assert list(box.children[:-1]) == sliders_of(notebook)
    return box.children[-1].value


def draw(size=4, gain=1.0):
    display({"image/png": f"figure of {size * gain / (size - 8):.1f}"}, raw=True)


def test_each_slider_replaces_the_one_figure(notebook):
    lab.explore(draw, size=(0, 16, 2), gain=(0, 3, 1))
    size, gain = sliders_of(notebook)
    assert isinstance(size, ipywidgets.IntSlider) and isinstance(gain, ipywidgets.FloatSlider)
    assert "figure of -1.0" in live_figure(notebook)
    size.value = 16
    gain.value = 3
    assert "figure of 6.0" in live_figure(notebook) and "-1.0" not in live_figure(notebook)


def test_without_its_kernel_a_saved_cell_has_the_figure_and_says_to_run_it(notebook):
    lab.explore(draw, size=(0, 16, 2), gain=(0, 3, 1))
    figure, note = notebook.cell.outputs
    assert figure["image/png"] == "figure of -1.0" and "figure of -1.0" in note["text/html"]
    assert all("run this cell again" in text and "gain" in text for text in note.values())


def test_an_error_shows_as_text_in_the_figures_place_until_the_next_move(notebook):
    def fail(size=4):
        if size == 8:
            raise ValueError("<b>")
        draw(size)

    lab.explore(fail, size=(0, 16, 2))
    (size,) = sliders_of(notebook)
    size.value = 8
    assert live_figure(notebook) == "{'size': 8} led to ValueError: &lt;b&gt;"
    size.value = 16
    assert "figure of 2.0" in live_figure(notebook)


def test_a_default_outside_the_range_widens_it(notebook):
    lab.explore(draw, size=(10, 16, 2))
    (size,) = sliders_of(notebook)
    assert (size.min, size.value, size.max) == (4, 4, 16)


def test_drawing_leaves_the_later_cells_their_random_numbers(notebook):
    def noise(seed=1):
        torch.manual_seed(seed)
        draw()

    before = torch.get_rng_state()
    lab.explore(noise, seed=(0, 5, 1))
    sliders_of(notebook)[0].value = 2
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("count", [0, 2])
def test_the_function_must_draw_one_figure(count, notebook):
    with pytest.raises(ValueError, match=f"it drew {count}"):
        lab.explore(lambda size=1: [draw() for _ in range(count)], size=(0, 2, 1))


@pytest.mark.parametrize("name", ["size", "other"])
def test_a_slider_needs_an_argument_with_a_default(name):
    with pytest.raises(ValueError, match=f"'{name}' needs an argument"):
        lab.explore(lambda size: None, **{name: (0, 2, 1)})


def test_outside_a_notebook_it_draws_the_default(capsys):
    drawn = []
    lab.explore(lambda size=3: drawn.append(size), size=(0, 5, 1))
    assert drawn == [3] and "change the default of `size`" in capsys.readouterr().out
