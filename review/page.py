"""The review page: one file, made of page.html, page.css, page.js, the rows and their photos."""

from dataclasses import dataclass
from pathlib import Path

from result import Result


@dataclass
class Entry:
    row: int  # counts the input's captions from 1
    image: str
    original: str
    photo: Path | None
    result: Result | None  # None where the row failed
    problem: str = ""  # why it failed
    prefix: str = ""  # a fixed trigger word at the front of the caption; the result's positions count its words too


def write(path: Path, entries: list[Entry], next_command: str) -> None:
    """Write the page, whole or not at all. `next_command` is empty where there is no input file to write back."""
    raise NotImplementedError
