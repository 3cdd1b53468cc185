"""Showing a result: as a trace for the terminal, with each pass's edits and the verdict; and its doubts as data."""

from dataclasses import asdict
from difflib import SequenceMatcher
from typing import Any

from data import WORD
from decap.cli import printable
from decap.english.text import words
from decap.result import MISMATCH, UNJUDGED, Doubt, Result
from noise import marked, shown


def trace(result: Result) -> str:
    offered = [f"offered {marked(result.start, edits)}" for edits in result.offered[:1]]  # a second pass mends articles
    return "\n".join([shown(result.start, result.edits), *offered, *map(printable, _verdict(result))])


def _verdict(result: Result) -> list[str]:
    lines = [f"doubt   {describe(doubt)}" for doubt in result.main_doubts()]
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


def placed_doubts(result: Result, original: str) -> list[dict[str, Any]]:
    """Each doubt with its `span`: its word's first and past-the-last character in the caption as it was given."""
    if not result.doubts:
        return []
    typed = [list(word.span()) for word in WORD.finditer(original)]
    spans: dict[int, list[int]] = {}  # by place in `start`, which also has any control words that were put in
    for i, j, size in SequenceMatcher(None, result.start, words(original), autojunk=False).get_matching_blocks():
        spans.update(enumerate(typed[j : j + size], i + 1))
    return [asdict(doubt) | dict(span=spans.get(doubt.at)) for doubt in result.doubts]
