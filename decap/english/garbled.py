"""What a text generator leaves when it fails: loops, and an end that is cut off. No photo is needed to see them."""

import re
from collections.abc import Iterator

from data import MAX_WORDS
from decap.english.phrases import is_open, kinds_of, pauses_of, phrases
from decap.english.sentence import Change, deletion
from decap.english.text import FUNCTION_WORDS, STOPS, doubled, sentences, typed_words, words

LONGEST_LOOP = 20  # words, within a sentence
_ARTICLES = {"a", "an", "the"}
_NEVER_LAST = _ARTICLES | set(
    "and or but of its their my your which while whose such as are were very including".split()
)
_SELDOM_LAST = set("is was has have with in on at to for from into onto next".split())


def loops(text: str) -> Iterator[Change]:
    """Each takes out what is said again, and leaves the first saying."""
    x = words(text)
    _, gaps = typed_words(text)
    said: dict[tuple[str, ...], int] = {}  # where each sentence ended
    for span in sentences(text, cut=False):
        sentence = tuple(x[span.start : span.stop])
        quotes = re.search('["“]', "".join(gaps[span.start + 1 : span.stop]))  # two signs may say the same
        if sentence in said and len(sentence) > 2 and (said[sentence] == span.start or not quotes):
            yield deletion(range(span.start + 1, span.stop + 1))
        else:
            yield from _loops_within(x, gaps, span)
        said[sentence] = span.stop
    yield from (deletion(range(at, at + 1)) for at in doubled(text))


def _loops_within(x: list[str], gaps: list[str], span: range) -> Iterator[Change]:
    i = span.start
    while i < span.stop:
        for period in range(1, min(LONGEST_LOOP, (span.stop - i) // 2) + 1):
            end = i + period
            while end < span.stop and x[end] == x[end - period]:
                end += 1
            times = (end - i) // period
            whole = i + times * period
            unit = x[i : i + period]
            if _is_a_loop(unit, times, gaps[whole] if whole < span.stop else "."):
                gone = range(i + period, whole)
                if is_open(x[end - 1]) and not is_open(unit[-1]):  # a cat [and a cat and a cat]
                    gone = range(end - times * period, end)
                elif end == span.stop:  # green eyes[, green eyes, green]
                    gone = range(i + period, end)
                yield deletion(range(gone.start + 1, gone.stop + 1), "," in gaps[gone.stop] and gone.stop < span.stop)
                i = gone.stop - 1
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
    whole = words(text)
    x = whole[last.start :]
    if not x or len(x) > MAX_WORDS or (typed[-1].isupper() and len(typed[-1]) == 1):  # vitamin A
        return
    pauses = pauses_of(gaps[last.start + 1 : last.stop])
    kinds = "".join(kinds_of(x, pauses))
    if _has_a_stop(gaps[-1]):
        is_unfinished = x[-1] in _ARTICLES | {"and"}
    elif earlier and _has_a_stop(gaps[last.start]) and not gaps[-1].strip(" ,.…\r\n"):  # unlike the others
        starts_over = any(whole[span.start : span.stop - 1][: len(x)] == x for span in earlier)
        lacks_a_verb = x[0] in ("the", "its", "his", "her", "their") and not re.search("[vge]", kinds)
        lacks_a_word = x[-1] in _SELDOM_LAST - {"on", "in"} or (re.search("(?:dj+|r)$", kinds) and x[-1] != "orange")
        is_unfinished = bool(starts_over or lacks_a_verb or lacks_a_word or _hangs(x, kinds))
    else:
        is_unfinished = _hangs(x, kinds)

    if is_unfinished and earlier:
        yield deletion(range(last.start + 1, last.stop + 1))
    elif is_unfinished and (kept := _finished(x[: len(kinds.rstrip("dj"))], pauses)):
        yield deletion(range(min(kept + 1, len(x)), len(x) + 1))


def _finished(x: list[str], pauses: dict[int, str]) -> int:
    """How many words are left without the small ones at the end, or a clause that stops at its "is"."""
    found = phrases(x, pauses)
    line = "".join(phrase.kind for phrase in found).rstrip(",cprs")
    if line.endswith("v") and x[found[len(line) - 1].places[-1] - 1] in FUNCTION_WORDS:
        line = re.sub("(?:[,cr]+[ns]?)?v$", "", line)
    return found[len(line) - 1].places.stop - 1 if line else 0


def _has_a_stop(gap: str) -> bool:
    return any(stop in gap for stop in STOPS) and not re.search(r"\.\.|…", gap)


def _hangs(x: list[str], kinds: str) -> bool:
    """As "a cat sits on" does, but not "a cat with a hat on", "a bed to sleep in" or "people look on"."""
    if x[-1] not in _SELDOM_LAST:
        return x[-1] in _NEVER_LAST
    may_strand = {"that", "which", "to", "what", "with", "has", "have", "how", "where"}.intersection(x[:-1])
    is_a_particle = kinds.endswith("ep") or "".join(x[-2:-1]).startswith(("look", "is", "are"))
    return not may_strand and not is_a_particle
