"""A figure with sliders, which stays a still figure where widgets do not run."""

import html
import inspect
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

Range = tuple[float, float, float]
WIDGET = "application/vnd.jupyter.widget-view+json"
# When a widget's kernel is gone, JupyterLab writes "model not found" in place of the slider. This style hides
# that output, and shows the still figure in the next one.
_DEAD_WIDGET = ".jp-OutputArea-child:has(.jupyter-widgets):not(:has(.widget-slider))"
_STYLE = (
    f"<style>{_DEAD_WIDGET}:has(+ * .still-figure) {{display: none}} "
    f"{_DEAD_WIDGET} + * .still-figure {{display: block !important}}</style>"
)


def explore(draw: Callable[..., Any], **ranges: Range) -> None:
    """Draw a figure, and draw it again whenever a slider moves.

    The slider needs the kernel that made it. Without that, a saved notebook shows the first figure.

    Args:
        draw: A function that draws one figure. Each slider starts at the default of its argument.
        **ranges: For each argument that gets a slider, `(lowest, highest, step)`.

    Example:
        >>> from course_utils import lab
        >>> def draw(size=64):
        ...     lab.show([lab.photo("cat", size)], f"A cat of {size} px")
        >>> lab.explore(draw, size=(8, 128, 8))
        If no slider shows, or the figure does not follow it, run this cell again. You can also change ...
    """
    parameters = inspect.signature(draw).parameters
    for name in ranges:
        if name not in parameters or parameters[name].default is inspect.Parameter.empty:
            raise ValueError(f"The slider {name!r} needs an argument of that name, with a default value.")
    advice = (
        "If no slider shows, or the figure does not follow it, run this cell again. "
        f"You can also change the default of {' or '.join(f'`{name}`' for name in ranges)} in the code."
    )
    try:
        import ipywidgets
        from IPython import get_ipython
        from IPython.display import display
    except ModuleNotFoundError:
        in_a_notebook = False
    else:
        in_a_notebook = hasattr(get_ipython(), "kernel")
    if not in_a_notebook:
        print(advice)
        draw()
        return

    first_figure = _figure_of(draw)
    sliders = {name: _slider(ipywidgets, name, parameters[name].default, ranges[name]) for name in ranges}
    # The figure is a widget too, because a reloaded page gets its widgets back and forgets all else.
    figure = ipywidgets.HTML(_image(first_figure))

    def redraw(change: Any) -> None:
        values = {name: slider.value for name, slider in sliders.items()}
        try:
            figure.value = _image(_figure_of(draw, **values))
        except Exception as error:  # Jupyter would show it only in its log
            figure.value = html.escape(f"{values} led to {type(error).__name__}: {error}", quote=False)

    for slider in sliders.values():
        slider.observe(redraw, "value")
    box = ipywidgets.VBox([*sliders.values(), figure])
    view = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    display(first_figure | {WIDGET: view}, raw=True)
    still = f'<div class="still-figure" style="display: none">{_image(first_figure)}</div>'
    note = "<p><i>{}</i></p>".format(re.sub("`(.*?)`", r"<code>\1</code>", advice))
    display({"text/html": _STYLE + still + note, "text/plain": advice}, raw=True)


def _image(figure: dict[str, Any]) -> str:
    """Return a figure's display data as HTML, in the format that the notebook is set to draw in."""
    kind = next(kind for kind in figure if kind.startswith("image/"))
    data = f"utf8,{quote(figure[kind])}" if "svg" in kind else f"base64,{figure[kind].strip()}"
    return f'<img alt="The figure that the slider changes" style="max-width: 100%" src="data:{kind};{data}">'


def _slider(ipywidgets: Any, name: str, start: float, limits: Range) -> Any:
    lowest, highest, step = limits
    whole_numbers = all(isinstance(number, int) for number in (start, *limits))
    kind = ipywidgets.IntSlider if whole_numbers else ipywidgets.FloatSlider
    return kind(
        value=start,
        min=min(lowest, start),
        max=max(highest, start),
        step=step,
        description=name.replace("_", " "),
        continuous_update=False,
        style={"description_width": "initial"},
        layout={"width": "32em", "max_width": "95%"},
    )


def _figure_of(draw: Callable[..., Any], **values: float) -> dict[str, Any]:
    """Call `draw`, and return its figure as display data. The global generators keep their state."""
    import matplotlib.pyplot as plt
    from IPython.utils.capture import capture_output

    from ..._core.rng import preserve_rng_state

    with preserve_rng_state(), capture_output(stdout=False, stderr=False) as captured:
        draw(**values)
        if plt.get_fignums():  # a figure of course_utils.show waits for the end of the cell
            plt.show()
    if len(captured.outputs) != 1:
        raise ValueError(f"The function must draw one figure, but it drew {len(captured.outputs)}.")
    return dict(captured.outputs[0].data)
