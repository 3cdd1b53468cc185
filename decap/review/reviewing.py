"""The command's two ends of a review: making the page, and taking in what was decided on it."""

import shlex
import sys
from argparse import Namespace

from decap import cli
from decap.cli import warn
from decap.files.records import Record
from decap.result import CHANGED, KEPT, Result
from decap.review import decisions, page
from decap.review.batch import Outcome, Outcomes
from decap.text import words


def from_decisions(args: Namespace, rows: list[Record]) -> Outcomes:
    captions = decisions.read(args.reviewed, rows)
    for index, row in enumerate(rows):
        caption = captions.get(index, row.given)
        status = KEPT if caption == row.given else CHANGED
        if row.problem and status == KEPT:
            warn(row.problem)
            yield Outcome(index + 1, row, None, problem=row.problem)
        else:
            yield Outcome(index + 1, row, None, Result(words(caption), [], caption, status=status))


def write_page(args: Namespace, outcomes: list[Outcome]) -> None:
    page.write(args.html, [_entry(outcome) for outcome in outcomes], _next_command(args))


def _entry(outcome: Outcome) -> page.Entry:
    return page.Entry(
        row=outcome.number,
        image=str(outcome.row.image_id),
        original=outcome.row.given,
        photo=outcome.photo,
        result=outcome.result,
        problem=outcome.problem,
        prefix=outcome.prefix.strip(),
    )


def _next_command(args: Namespace) -> str:
    """The command that writes the page's export back, from the folder that this one was run in."""
    if not args.input:
        return ""
    command = ["decap", "sample"] if cli.INSTALLED else ["python", sys.argv[0]]
    # A file stays as it is, so that a later export still fits it. A folder's copy would need its photos too.
    target = args.input if args.input.is_dir() else args.input.with_stem(f"{args.input.stem}.fixed")
    flags = {
        "--input": args.input,
        "--image-column": args.image_column,
        "--caption-column": args.caption_column,
        "--reviewed": "decisions.json",
        "--write-back": args.write_back or target,
    }
    for flag, value in flags.items():
        if str(value).startswith("-"):  # or it would be read as a flag
            command.append(f"{flag}={value}")
        elif value:
            command += [flag, str(value)]
    return shlex.join(command)
