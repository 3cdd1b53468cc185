"""A fixed prefix, such as a trainer's trigger word. The model never sees it, so it is never edited or doubted."""

import re
from dataclasses import replace

from decap.english.text import words
from decap.result import MISMATCH, Result
from noise import Edit


def split(caption: str, prefix: str) -> tuple[str, str]:
    """The prefix as this caption spells it ("" if it doesn't start with it), and the rest of the caption."""
    trigger = prefix.strip().rstrip(",.:;") or prefix.strip()
    found = re.match(rf"\s*{re.escape(trigger)}[^\w\s]*\s*", caption, re.IGNORECASE)
    if not trigger or not found:
        return "", caption
    head, rest = found[0], caption[found.end() :]
    if words(head) + words(rest) != words(caption):  # "art" doesn't start "artists at work"
        return "", caption
    return head, rest


def restore(result: Result, caption: str, prefix: str) -> tuple[Result, str]:
    """The result for the whole caption, from the result for its rest; and the prefix that it now starts with."""
    head, rest = split(caption, prefix)
    before_new = (head or prefix).strip() + " "
    if not before_new.strip():
        return result, ""
    if not words(rest):  # written from scratch
        head = before_new

    shift = len(words(head))

    def shifted(passes: list[list[Edit]]) -> list[list[Edit]]:
        return [[edit._replace(at=edit.at + shift) for edit in edits] for edits in passes]

    whole = replace(
        result,
        start=words(head) + result.start,
        edits=shifted(result.edits),
        caption=head + result.caption,
        doubts=[replace(doubt, at=doubt.at + shift) for doubt in result.doubts],
        proposal=result.proposal and (before_new if result.status == MISMATCH else head) + result.proposal,
        offered=shifted(result.offered),
    )
    return whole, head
