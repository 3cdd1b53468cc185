"""curves.png, which follows a run's log.csv."""

import time
from pathlib import Path

from decap.cli import InputError, warn
from decap.files.guards import make_way

EVERY = 30  # seconds. An epoch of a small data set can take less time than its picture


class Curves:
    def __init__(self, out_dir: Path) -> None:
        self.log = out_dir / "log.csv"
        self.picture = out_dir / "curves.png"
        self.drawn = time.monotonic()

    def draw_now_and_then(self) -> None:
        if time.monotonic() - self.drawn > EVERY:
            self.draw()

    def draw(self) -> None:
        if not self.log.exists():  # the first epoch hasn't ended
            return
        try:
            from decap import pictures  # matplotlib is slow to import

            with make_way(self.picture):
                pictures.save(pictures.curves(self.log), self.picture)
        except (ImportError, InputError) as error:  # no picture is worth a run
            warn(f"the curves were not drawn: {error}")
        self.drawn = time.monotonic()
