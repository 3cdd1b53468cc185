"""Captions that are set aside before the model reads them (ours, not the paper's)."""

from decap.result import UNJUDGED, Result
from decap.starts import Row, from_caption
from decap.text import is_tag_list, lacks_spaces, words
from model import DECap

WRONG_SHARE = 0.1  # `suspicion` is a probability where this share of captions is wrong


def can_edit(model: DECap, row: Row, steps: int | None) -> bool:
    """Not a tag list. Nor, for a careful edit, a caption whose words are mostly unknown, as in another language."""
    x = words(row.given)
    if not x or is_tag_list(row.given) or lacks_spaces(row.given):
        return False
    known = [word for word in x if word in model.vocabulary.ids]
    return bool(steps) or len(known) >= len(x) / 2


def left_unjudged(row: Row, steps: int | None) -> Result:
    start = from_caption(row)
    suspicion = None if steps else WRONG_SHARE  # as likely to be wrong as any caption that no one has read
    return Result(start.words, [], start.text, suspicion, UNJUDGED, unjudged=list(dict.fromkeys(start.words)))
