"""What all figures in files share: their formats, their look and their legend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.agents.errors import missing_extra
from agentctl.errors import InputError
from agentctl.views.charts.style import style_of
from agentctl.views.tables import folded
from agentctl.views.terminal import visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Without a date, the same runs give the same file.
_METADATA: dict[str, dict[str, Any]] = {
    ".pdf": {"CreationDate": None},
    ".png": {},
    ".svg": {"Date": None},
}
_LINE_STYLES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_LOOK: Any = {
    # Otherwise a name with two dollar signs would be read as a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "agentctl",
    # Publishers refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
}
BAND_ALPHA = 0.2
MAX_LABEL_WIDTH = 44


def check_image_file(file: Path) -> None:
    if file.suffix.lower() not in _METADATA:
        raise InputError(
            f"A figure is a .pdf, a .png or an .svg file, and {file} is none of those."
        )


@contextmanager
def drawing(file: Path, width: float, height: float) -> Iterator["Figure"]:
    """A figure of so many inches, which is saved when the block ends."""
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("--output", "plots") from None
    with rc_context(_LOOK):
        figure = Figure(figsize=(width, height), dpi=200, layout="constrained")
        yield figure
        try:
            figure.savefig(file, metadata=_METADATA[file.suffix.lower()])
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def line_look(place: int) -> dict[str, Any]:
    style = style_of(place)
    return {"color": style.colour, "linestyle": _LINE_STYLES[style.dash]}


def wrapped(text: str, width: int = MAX_LABEL_WIDTH) -> str:
    return "\n".join(folded(visible(text), width))


def add_legend(figure: "Figure", labels: Mapping[int, str], title: str) -> None:
    """Adds a legend by place beneath the panels, and makes the figure taller by its height."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **line_look(place)) for place in labels]
    texts = list(map(wrapped, labels.values()))
    width, height = figure.get_size_inches()
    for columns in range(min(len(handles), 6), 0, -1):
        legend = figure.legend(
            handles,
            texts,
            loc="outside lower center",
            ncols=columns,
            title=wrapped(title, int(width * 15)) or None,
            title_fontsize=8,
        )
        box = legend.get_window_extent()
        if box.width / figure.dpi <= width or columns == 1:
            break
        legend.remove()
    legend.get_title().set_color("#555555")
    figure.set_size_inches(width, height + box.height / figure.dpi)
