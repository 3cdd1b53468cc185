"""Pictures, drawn with matplotlib: a run's curves, and a trace in the manner of the paper's figure 6.

    pictures.curves("out/paper/log.csv", "out/ours/log.csv").savefig("curves.png")
    pictures.trace(captioner("x.jpg"), "x.jpg").savefig("trace.png")

Each gives a Figure, which opens no window and shows in a notebook.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from decap.cli import InputError, printable
from decap.files.guards import private_file
from decap.images.photos import open_photo
from decap.result import Result
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply
from train import curves as curves

Lines = dict[str, tuple[Sequence[float], Sequence[float]]]  # label: (x, y)

FILLS = {KEEP: "#f2f2f2", REPLACE: "#b9d5f7", DELETE: "#f7bcbc", INSERT: "#dcc3f0"}  # the paper's blue, red and purple
OTHER_FILL = "#c3e8c3"  # an operation that a fork has added

# A trace is set in a typeface of one width, so it is laid out in characters and lines. Sizes are in inches.
POINTS = 9
CHARACTER = 0.602 * POINTS / 72
LINE = 0.25
PHOTO = 2.4
WRAP = 130  # characters
MOST_LINES = 600  # a picture of that height is near matplotlib's limit


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: no picture format has that ending. Use .png, .pdf or .svg")


def save(figure: Figure, path: Path, holds: Sequence[Path] = ()) -> None:
    """In the format that the name's ending says."""
    with private_file(path, holds) as part:
        figure.savefig(part, format=path.suffix[1:].lower())


# Lines


def plot(panels: dict[tuple[str, str], Lines]) -> Figure:
    """Panels side by side, each under its x and y labels."""
    figure = Figure((4.2 * len(panels), 3.4), layout="constrained")
    for i, ((x, y), lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), i, xlabel=x, ylabel=y)
        drawn = [axes.plot(*points, "o-", markersize=4)[0] for points in lines.values()]
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend(drawn, [label.replace("$", r"\$") for label in lines])  # or $...$ would be read as maths
    return figure


# A trace


def trace(result: Result, photo: Any) -> Figure:
    """The photo, beside each pass that did something: its words, their operations (E) and the new words (C)."""
    axes = Figure().add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    line = right = 0.0
    x = result.start
    for number, edits in enumerate(result.edits, 1):
        if edits:
            line, end = _draw_words(axes, line, f"step {number}", x, edits)
            right = max(right, end)
            x = apply(x, edits)
        if line > MOST_LINES:
            raise InputError(f"this trace takes over {MOST_LINES} lines, too many for a picture. Use --html")
    line, end = _draw_words(axes, line, "result", x, [])
    right = max(right, end)

    left = -(PHOTO / CHARACTER + 12)  # room for the photo and the rows' names
    shown = open_photo(photo).copy()
    shown.thumbnail((600, 600))
    inches = PHOTO / max(shown.size)
    width, height = shown.width * inches / CHARACTER, shown.height * inches / LINE
    axes.imshow(shown, extent=(left + 2, left + 2 + width, height - 0.5, -0.5), aspect="auto")

    bottom = max(line - 0.5, height)
    axes.set(xlim=(left, right + 1), ylim=(bottom, -1))
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.set_size_inches((right + 1 - left) * CHARACTER, (bottom + 1) * LINE)
    return figure


def _draw_words(axes: Axes, line: float, name: str, x: list[str], edits: list[Edit]) -> tuple[float, float]:
    """One caption from `line` down, with any edits beneath its words. Gives the next free line, and the right edge."""
    edit_at = {edit.at: edit for edit in edits}
    names = [name, "E", "C"] if edits else [name]
    column = right = 0.0
    for at, word in enumerate(["[START]", *x]):
        if at == 0 and at not in edit_at:
            continue
        edit = edit_at.get(at, Edit(KEEP, at))
        cells = [printable(text)[:WRAP] for text in (word, edit.op, edit.word or "")][: len(names)]
        width = max(map(len, cells)) + 2
        if column and column + width > WRAP:
            line += len(names) + 0.5
            column = 0
        if not column:
            for row, text in enumerate(names):
                _write(axes, -1, line + row, text, ha="right", color="dimgrey")
        fill = FILLS.get(edit.op, OTHER_FILL)
        axes.bar(column, len(names), width - 0.4, line - 0.5, align="edge", color=fill)
        for row, text in enumerate(cells):
            is_idle = row == 1 and edit.op == KEEP
            _write(axes, column + width / 2 - 0.2, line + row, text, ha="center", color="grey" if is_idle else "black")
        column += width
        right = max(right, column)
    return line + len(names) + 0.5, right


def _write(axes: Axes, column: float, line: float, text: str, **style: Any) -> None:
    axes.text(column, line + 0.15, text, family="monospace", size=POINTS, parse_math=False, **style)
