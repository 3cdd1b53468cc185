"""What sample.py says of one photo: warnings on standard error, then the trace if it was asked for, and the caption."""

from argparse import Namespace

from decap.cli import printable, some, warn
from decap.result import MISMATCH, UNJUDGED, Result
from decap.review import show
from decap.review.fates import is_doubtful_writing


def report(result: Result, args: Namespace, unknown: list[str]) -> None:
    if unknown:
        warn(about_unknown_words(unknown, careful=not args.steps))
    warn_of_status(result, args.caption)
    if args.trace:
        print(show.trace(result))
    print(printable(result.caption, "\n"))


def about_unknown_words(unknown: list[str], careful: bool, share: float | None = None) -> str:
    message = f"the model doesn't know: {some(list(dict.fromkeys(unknown)), 20)}"
    if share is not None:
        message += f" ({share:.1%} of the words)"
    if careful:
        message += ". A careful edit may doubt such a word, but doesn't change it"
    return message


def warn_of_status(result: Result, original: str, prefix: str = "") -> None:
    if is_doubtful_writing(original, result, prefix):
        warn(f"the caption that was written is probably wrong: its suspicion is {result.suspicion:.2f}")
    if result.status == UNJUDGED:
        warn("not judged, and left as it is: a tag list, a question, another language, or the like")
    if result.status == MISMATCH:
        warn(f"left as it is, but it seems to be about another photo. Proposal: {result.proposal}")
    elif result.proposal:
        warn(f"less sure, and so only a proposal: {result.proposal}")
