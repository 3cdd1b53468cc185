"""What a text generator leaves when it fails: loops, and an end that is cut off. No photo is needed to see them."""

import re
from collections.abc import Iterator

from decap.english.phrases import kinds_of, pauses_of
from decap.english.removals import Change, deletion
from decap.english.text import STOPS, doubled, sentences, typed_words, words

LONGEST_LOOP = 20  # words, within a sentence
_ARTICLES = {"a", "an", "the"}
_NEVER_LAST = _ARTICLES | set(
    "and or but of its their my your which while whose such as are were very including".split()
)
_SELDOM_LAST = set("is was has have with in on at to for from by into onto that his near next between".split())


def loops(text: str) -> Iterator[Change]:
    """Each takes out what is said again, and leaves the first saying."""
    x = words(text)
    _, gaps = typed_words(text)
    said = set()
    twice = doubled(text)
    for span in sentences(text, cut=False):
        sentence = tuple(x[span.start : span.stop])
        if sentence in said and len(sentence) > 2:
            yield deletion(range(span.start + 1, span.stop + 1))
        else:
            yield from _loops_within(x, gaps, span)
        said.add(sentence)
    yield from (deletion(range(at, at + 1)) for at in twice)


def _loops_within(x: list[str], gaps: list[str], span: range) -> Iterator[Change]:
    i = span.start
    while i < span.stop:
        for period in range(1, min(LONGEST_LOOP, (span.stop - i) // 2) + 1):
            end = i + period
            while end < span.stop and x[end] == x[end - period]:
                end += 1
            times = (end - i) // period
            whole = i + times * period
            if _is_a_loop(x[i : i + period], times, gaps[whole] if whole < span.stop else "."):
                is_cut_off = end == span.stop and "," in gaps[i + period]  # green eyes, green eyes, green
                stop = end if is_cut_off else whole
                yield deletion(range(i + period + 1, stop + 1), "," in gaps[stop] and stop < span.stop)
                i = stop - 1
                break
        i += 1


def _is_a_loop(unit: list[str], times: int, gap_after: str) -> bool:
    """Twice may be meant: "on the table, the table cloth", "row after row after". `doubled` weighs a single word."""
    if times < 2 or not all(word[0].isalpha() for word in unit):
        return False
    if times > 2:
        return len(unit) > 1 or times > 3 or unit[0] not in ("very", "really", "ha", "ho")
    return len(unit) > 3 or (len(unit) > 1 and not gap_after.isspace())


def cut_off(text: str) -> Iterator[Change]:
    """An unfinished last sentence goes. Where it is the only one, it goes back to its last finished phrase."""
    typed, gaps = typed_words(text)
    *earlier, last = sentences(text, cut=False) or [range(0)]
    x = words(text)[last.start :]
    if not x or (typed[-1].isupper() and len(typed[-1]) == 1):  # vitamin A
        return
    kinds = "".join(kinds_of(x[-12:], pauses_of(gaps[max(last.start, last.stop - 12) + 1 : last.stop])))
    has_stop = any(stop in gaps[-1] for stop in STOPS) and not re.search(r"\.\.|…", gaps[-1])
    if has_stop:
        is_unfinished = x[-1] in _ARTICLES | {"and"}
    else:
        others_have_stops = bool(earlier) and not gaps[-1].strip(" ,\r\n") and _is_stopped(gaps[last.start])
        is_unfinished = x[-1] in _NEVER_LAST or _hangs(x, kinds) or (others_have_stops and _lacks_its_end(x, kinds))
    finished = len(x) - len(re.search(r"(?:[cdprsj,]|v(?![ge]))*$", kinds)[0])
    if is_unfinished and (earlier or finished > 1):
        yield deletion(range(last.start + 1 if earlier else finished + 1, last.stop + 1))


def _is_stopped(gap: str) -> bool:
    return any(stop in gap for stop in STOPS)


def _hangs(x: list[str], kinds: str) -> bool:
    """As "a cat sits on" does, but not "a cat with a hat on" or "a bed to sleep in"."""
    if x[-1] not in _SELDOM_LAST:
        return False
    if x[-1] in ("on", "in", "by", "near", "to", "with", "at", "for", "from"):
        may_strand = {"that", "which", "to", "what", "with", "has", "have", "is", "are"}.intersection(x[:-1])
        return not may_strand and x[-1] not in ("by", "near") and not "".join(x[-2:]).startswith("look")
    return x[-1] not in ("that", "his", "between")


def _lacks_its_end(x: list[str], kinds: str) -> bool:
    """Of a sentence that lacks only what the others have, a full stop."""
    return x[-1] in _SELDOM_LAST or bool(re.search("(?:dj*|[cr])$", kinds))
