"""A shard's copy is checked against its source before it takes its name. This is that check, for every kind of shard.

A kind gives any of its files as a series of pieces: a tar's members, or a Parquet file's types and then its rows. The
copy must have the source's pieces in order, less those of the dropped rows, with nothing changed but chosen captions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from decap.pipeline.shards import Broken


@dataclass(frozen=True, slots=True)
class Verdict:
    """What becomes of a row that doesn't stay as it is."""

    original: str
    caption: str | None  # None where the row is dropped
    lines: tuple["Verdict", ...] = ()  # where `original` is a .txt of several captions: what becomes of each

    @property
    def drops(self) -> bool:
        return self.caption is None

    def instead_of(self, cell: object) -> str | None:
        """The new caption for a cell that holds or repeats the old one. None for any other."""
        for verdict in self, *self.lines:
            if isinstance(cell, str | None) and (cell or "").strip() == verdict.original.strip():
                return verdict.caption
        return None


Verdicts = dict[int, Verdict]  # by the row's number, from 1


class Piece(NamedTuple):
    name: str  # for a message
    row: int  # the one that it belongs to, or 0
    whole: object
    caption: str | None = None  # the one that it holds, if it has a place for one
    rest: object = None  # all of it but that caption


@dataclass
class Copy:
    """How one file is written back."""

    source: Path
    verdicts: Verdicts
    write: Callable[[Path], None]
    pieces: Callable[[Path], Iterator[Piece]]  # of the source, or of a copy

    def make(self, path: Path) -> None:
        self.write(path)
        try:
            fault = self._difference(path)
        except Broken as error:
            raise Broken(f"is not written back, as the copy of {self.source.name} {error}") from error
        if fault:
            raise Broken(f"is not written back, as the copy of {self.source.name} would differ in {fault}")

    def is_at(self, path: Path, any_dropped: bool) -> bool:
        """Whether a file is this copy, or with `any_dropped` some of its rows. Replacing it then loses nothing."""
        try:
            return not self._difference(path, any_dropped)
        except Broken:
            return False

    def _difference(self, path: Path, any_dropped: bool = False) -> str:
        """The name of the first piece that is not as it should be, if there is one."""
        copied = self.pieces(path)
        found = next(copied, None)
        for piece in self.pieces(self.source):
            verdict = self.verdicts.get(piece.row)
            if verdict and verdict.drops:
                continue
            if found and _follows(piece, found, verdict):
                found = next(copied, None)
            elif not (any_dropped and piece.row):
                return piece.name
        return found.name if found else ""


def _follows(piece: Piece, found: Piece, verdict: Verdict | None) -> bool:
    new = verdict.instead_of(piece.caption) if verdict and piece.caption is not None else None
    if new is not None:
        return (found.caption, found.rest) == (new, piece.rest)
    return found.whole == piece.whole
