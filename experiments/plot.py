"""Plot the losses and validation CIDEr of one or more runs.

python -m experiments.plot out/shapes/log.csv --output curves.png
"""

import argparse
import csv
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from decap import cli

Lines = dict[str, tuple[Sequence[float], Sequence[float]]]  # label: (x, y)


def draw(path: Path, panels: dict[tuple[str, str], Lines]) -> None:
    """Panels side by side, each keyed by its x and y labels."""
    try:
        from matplotlib.figure import Figure
    except ImportError:  # the tables of a long experiment are still worth having
        cli.warn(f"{path}: not drawn. That needs `pip install matplotlib`")
        return

    figure = Figure((4.8 * len(panels), 3.6), layout="constrained")
    for i, ((x, y), lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), i, xlabel=x, ylabel=y)
        for label, points in lines.items():
            axes.plot(*points, "o-", markersize=4, label=label)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("curves.png"))
    args = parser.parse_args()
    if not find_spec("matplotlib"):
        raise cli.InputError("drawing needs `pip install matplotlib`")
    runs = {str(log.parent): list(csv.DictReader(log.read_text().splitlines())) for log in args.logs}

    def lines(column: str) -> Lines:
        return {
            run: ([float(r["epoch"]) for r in rows], [float(r[column]) for r in rows]) for run, rows in runs.items()
        }

    draw(args.output, {("epoch", column): lines(column) for column in ("edit_loss", "word_loss", "val_cider")})


if __name__ == "__main__":
    cli.run(main)
