"""Results for people to read: a trace on the terminal, a results file, and the review page."""

import base64
import csv
import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from cli import atomic, printable
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply
from records import Record

ANSI = {REPLACE: 34, DELETE: 31, INSERT: 35}  # blue, red and purple, as in the paper
STYLE = """
body { font: 16px/1.4 system-ui, sans-serif; max-width: 64rem; margin: auto; padding: 1rem; overflow-wrap: anywhere }
article { display: flex; flex-wrap: wrap; gap: 1rem; padding: 1rem 0; border-top: 1px solid #ccc;
  content-visibility: auto; contain-intrinsic-size: auto 14rem }
img { width: 192px; height: 192px; object-fit: contain; object-position: top } section { flex: 1 1 18rem }
p { margin: 0 0 .4rem } small { color: #555 } .step { display: flex; flex-wrap: wrap; gap: 3px; margin-top: .6rem }
.step span { padding: 1px 5px; border-radius: 4px; text-align: center; background: #f3f3f3 }
.step i, .step b { display: block } .step i { font: 10px/1.6 monospace; color: #555 }
.step .REPLACE { background: #cfe3ff } .step .DELETE { background: #ffd2d2 } .step .INSERT { background: #e9d2ff }
"""


@dataclass
class Result:
    start: list[str]
    edits: list[list[Edit]]  # what each pass did
    caption: str
    suspicion: float | None = None  # after a careful edit: the confidence of the likeliest edit, made or not

    def passes(self) -> Iterator[tuple[int, list[str], list[Edit]]]:
        """Each pass that did something: its number, the words that it found, and its edits."""
        x = self.start
        for number, edits in enumerate(self.edits, 1):
            if edits:
                yield number, x, edits
            x = apply(x, edits)


def marked(x: Sequence[str], edits: Sequence[Edit]) -> str:
    """A caption with its edits, as in: a [cat>dog] [-sleeps] runs [+fast]."""
    parts = [[], *([printable(word)] for word in x)]
    for op, at, word, _ in edits:
        old, new = "".join(parts[at]), printable(word)
        text = {REPLACE: f"[{old}>{new}]", DELETE: f"[-{old}]", INSERT: f"[+{new}]"}[op]
        parts[at] = parts[at] * (op == INSERT) + [f"\033[{ANSI[op]}m{text}\033[0m" if sys.stdout.isatty() else text]
    return " ".join(word for part in parts for word in part)


def trace(result: Result) -> str:
    steps = [f"step {number:<2} {marked(x, edits)}" for number, x, edits in result.passes()]
    return "\n".join([f"start   {marked(result.start, [])}", *steps])


def as_json(path: Path, result: Result) -> str:
    edits = [[{k: v for k, v in edit._asdict().items() if v is not None} for edit in step] for step in result.edits]
    return json.dumps(dict(image=str(path)) | vars(result) | dict(edits=edits))


def inert(cell: object) -> str:
    """A cell that no spreadsheet will run as a formula."""
    text = "" if cell is None else str(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


@contextmanager
def results_file(path: Path | None) -> Iterator[Any]:
    """Yields add(row, result). The file is valid after each call, so an interrupted run keeps what it had finished."""
    if path is None:
        yield lambda row, result: None
    elif path.suffix.lower() == ".csv":
        with path.open("w", buffering=1, encoding="utf-8-sig", errors="replace", newline="") as sheet:
            writer = csv.writer(sheet)
            writer.writerow(["image", "original", "caption", "status", "suspicion"])

            def add_row(row: Record, result: Result | None) -> None:
                status = "failed" if not result else "kept" if result.caption == row.given else "changed"
                after = [result.caption, status, result.suspicion] if result else [row.given, status, None]
                writer.writerow(map(inert, [row.image_id, row.given, *after]))

            yield add_row
    else:
        with path.open("wb", buffering=0) as file:
            file.write(b"[\n]")

            def add_entry(row: Record, result: Result | None) -> None:
                if result:
                    entry = dict(image_id=row.image_id, caption=result.caption, sample_id=row.sample_id)
                    comma = "," if file.seek(-2, io.SEEK_END) > 1 else ""  # over the closing bracket
                    file.write(f"{comma}\n{json.dumps({k: v for k, v in entry.items() if v is not None})}\n]".encode())

            yield add_entry


def write_page(path: Path, done: list[tuple[Record, Path, Result]]) -> None:
    """One self-contained page, the most suspect captions first."""
    from vision import open_photo

    def text(value: object) -> str:
        return escape(printable(" ".join(str(value).split())))

    def doubt(item: tuple[Record, Path, Result]) -> tuple[float, int]:  # with --steps, there are only edits to go by
        row, _, result = item
        return result.suspicion or 0, sum(map(len, result.edits)) if row.given else 0

    changed = sum(bool(row.given) and result.caption != row.given for row, _, result in done)
    with atomic(path) as part, part.open("w", encoding="utf-8") as page:
        page.write('<!doctype html><html lang="en"><meta charset="utf-8"><title>DECap review</title>')
        page.write(f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style><h1>DECap review</h1>')
        page.write(f"<p>Captions changed: {changed} of {len(done)}. The most suspect come first.</p>")
        for row, photo, result in sorted(done, key=doubt, reverse=True):
            image, jpeg = open_photo(photo), io.BytesIO()
            image.thumbnail((192, 192))
            image.save(jpeg, "JPEG", quality=60)
            source = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
            suspicion = "" if result.suspicion is None else f" · suspicion {result.suspicion:.2f}"
            page.write(f'<article><img alt="" loading="lazy" src="{source}"><section>')
            page.write(f"<p><small>{text(row.image_id)}{suspicion}</small></p>")
            label = "Kept" if row.given == result.caption else "After" if row.given else "Written"
            if label == "After":
                page.write(f"<p><small>Before</small> {text(row.given)}</p>")
            page.write(f"<p><small>{label}</small> <b>{text(result.caption)}</b></p>")
            for number, x, edits in result.passes():
                page.write(f'<div class="step"><small>Step {number}</small>')
                edit_at = {at: Edit(KEEP, at) for at in range(1, len(x) + 1)} | {edit.at: edit for edit in edits}
                for at, (op, _, new, _) in sorted(edit_at.items()):  # as in figure 9: the word, its edit, the new word
                    word = text(x[at - 1]) if at else "[START]"
                    page.write(f'<span class="{op}">{word}<i>{op}</i><b>{text(new or "")}</b></span>')
                page.write("</div>")
            page.write("</section></article>\n")
