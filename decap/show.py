"""A result as a trace for the terminal: each pass's edits, then what a careful edit made of the caption."""

from decap.cli import printable
from decap.result import MISMATCH, UNJUDGED, Doubt, Result
from noise import marked


def trace(result: Result) -> str:
    lines = [f"start   {marked(result.start, [])}"]
    for number, x, edits in result.passes():
        lines.append(f"step {number:<2} {marked(x, edits)}")
    lines += map(printable, _verdict(result))
    return "\n".join(lines)


def _verdict(result: Result) -> list[str]:
    lines = [f"doubt   {describe(doubt)}" for doubt in result.doubts]
    if result.unjudged:
        lines.append(f"unjudged {', '.join(result.unjudged)}")
    if result.proposal:
        lines.append(f"proposal {result.proposal}")
    if result.suspicion is not None:
        lines.append(f"status  {result.status}, suspicion {result.suspicion:.2f}")
    elif result.status in (UNJUDGED, MISMATCH):
        lines.append(f"status  {result.status}")
    return lines


def describe(doubt: Doubt) -> str:
    """As in: 2:cat 0.93 (dog, puppy)."""
    text = f"{doubt.at}:{doubt.word} {doubt.suspicion:.2f}"
    if doubt.alternatives:
        text += f" ({', '.join(doubt.alternatives)})"
    return text
