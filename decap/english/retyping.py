"""Putting word edits back into a caption as it was typed, with its capitals, punctuation and spacing."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from data import WORD
from decap.english.forms import stem
from decap.english.text import (
    ADDRESS,
    COMMON_CAPITALS,
    DETERMINERS,
    FUNCTION_WORDS,
    MARKUP,
    NEVER_NAMES,
    STOPS,
    covered,
    is_abbreviated,
    prose,
    sentences,
    words,
)
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply

_PAIRS = list(zip("([{<“‘«„\"'*", ")]}>”’»“\"'*", strict=True))
_CLOSERS = ")]}”»"
_PAUSES = ",;:/&-–— \t\r\n\xa0"  # what only separates two words, and so goes with either
_PREFIXES = "$£€#@"
_SUFFIXES = "%°"


@dataclass
class _Piece:
    gap: str  # what stands before the word
    word: str  # empty in the last piece, whose gap ends the caption
    starts: bool = False  # a sentence
    capital: bool = False  # it holds that sentence's capital
    had_capital: bool = False  # as typed
    style: Callable[[str], str] = str  # gives a new word the capitals of this one's sentence
    verbatim: bool = False  # it is part of an address or of markup, so it takes no capital
    is_markup: bool = False


def retype(text: str, steps: Sequence[Sequence[Edit]], commas: Mapping[int, bool] | None = None) -> str:
    """Apply edits to a typed caption. The result's words are always those of the edits replayed on `words(text)`.

    `commas` says whether one is to stand before the word at each of these positions.
    """
    pieces = _pieces(text)
    for at, wanted in (commas or {}).items():
        piece = pieces[at - 1]
        if wanted != ("," in piece.gap):
            piece.gap = "," + piece.gap if wanted else piece.gap.replace(",", "") or " "
    for edits in steps:
        if any(edit.op not in (KEEP, DELETE, INSERT, REPLACE) for edit in edits):
            edits = _to_the_same_effect(words(_joined(pieces)), edits)
        for edit in sorted(edits, key=lambda edit: -edit.at):  # from the right, so that positions hold
            if edit.op == REPLACE:
                _replace(pieces[edit.at - 1], pieces[edit.at], edit.word)
            elif edit.op == INSERT:
                _insert(pieces, edit.at, edit.word)
            elif edit.op == DELETE:
                _delete(pieces, edit.at - 1)
    return _joined(pieces)


def _to_the_same_effect(x: list[str], edits: Sequence[Edit]) -> list[Edit]:
    """For a pass with an operation that a fork has added: plain edits that give the same words."""
    new = apply(x, edits)
    plain = [Edit(INSERT, len(x), word) for word in reversed(new[len(x) :])]
    for at, old in enumerate(x, 1):
        if at > len(new):
            plain.append(Edit(DELETE, at))
        elif new[at - 1] != old:
            plain.append(Edit(REPLACE, at, new[at - 1]))
    return plain


def _pieces(text: str) -> list[_Piece]:
    pieces = _cut(text)
    for sentence in sentences(text, cut=False):
        own = [i for i in sentence if not pieces[i].is_markup] or list(sentence)
        first = pieces[own[0]]
        first.starts = True
        first.capital = first.had_capital = first.word[0].isupper()
        style = _style([pieces[i].word for i in own])
        for i in sentence:
            pieces[i].style = style
        for i in own[:-1]:
            piece, following = pieces[i : i + 2]
            if is_abbreviated(piece.word, following.gap, following.word):  # its dot comes and goes with it
                piece.word += "."
                following.gap = following.gap[1:]
    for at in covered(text, [found.span() for found in ADDRESS.finditer(prose(text)[0])]):
        pieces[at - 1].verbatim = True
    return pieces


def _cut(text: str) -> list[_Piece]:
    """A piece for each word. The signs of markup belong to its words, so that no gap holds any."""
    spans = [list(word.span()) for word in WORD.finditer(text)]
    starts = [start for start, _ in spans]
    markup: set[int] = set()
    for found in MARKUP.finditer(text):
        inside = range(bisect_left(starts, found.start()), bisect_left(starts, found.end()))
        markup.update(inside)
        if inside:
            spans[inside[0]][0] = max(found.start(), spans[inside[0] - 1][1] if inside[0] else 0)
            spans[inside[-1]][1] = max(found.end(), spans[inside[-1]][1])

    pieces = []
    end = 0
    for i, (start, stop) in enumerate(spans):
        pieces.append(_Piece(text[end:start], text[start:stop], verbatim=i in markup, is_markup=i in markup))
        end = stop
    return [*pieces, _Piece(text[end:], "")]


def _style(typed: list[str]) -> Callable[[str], str]:
    """ALL CAPITALS, Every Word's First, those of a Title but for its Small Words, or none."""
    lower = [word for word in typed if word.islower()]
    letters = "".join(typed)
    if letters.isupper() and len(letters) > 1 and letters.lower() not in COMMON_CAPITALS:
        return str.upper
    raised = [word for word in typed[1:] if word[0].isupper()]
    if not raised or not FUNCTION_WORDS.issuperset(lower):
        return str
    return _as_in_a_title if lower else _raised


def _raised(word: str) -> str:
    return word[0].upper() + word[1:]


def _as_in_a_title(word: str) -> str:
    return word if word in FUNCTION_WORDS else _raised(word)


def _styled(word: str, style: Callable[[str], str]) -> str:
    styled = style(word) if word.islower() else word  # so iPhone is left alone
    return styled if words(styled) == words(word) else word  # ß has no capital


def _replace(piece: _Piece, following: _Piece, word: str) -> None:
    """The new word takes the old one's capitals, and its kind of apostrophe."""
    old = piece.word
    style = piece.style
    if style is str and old.lower() not in COMMON_CAPITALS:
        if old.isupper() and len(old) > 1:
            style = str.upper
        elif old[0].isupper() and not piece.had_capital and not piece.capital:
            style = _as_in_a_title

    [before], [after] = words(old), words(word)
    apostrophe = "’" if "’" in old + following.gap[:1] else "'"
    if before.endswith("s") and stem(after) != after and re.match(r"['’]\s", following.gap):  # dogs' to men's
        following.gap = following.gap[1:]
    elif before.endswith(("men's", "children's", "people's")) and re.fullmatch(r"\w{2,}[^isu]s", after):  # and back
        following.gap = apostrophe + following.gap
    piece.word = _styled(word.replace("'", apostrophe), style)
    piece.had_capital = False


def _insert(pieces: list[_Piece], i: int, word: str) -> None:
    """Put a word before piece i. The gap there is shared out between the two."""
    following = pieces[i]
    gap = following.gap
    opens = i == 0 or (following.starts and word.lower() in DETERMINERS)
    style = pieces[i if opens else i - 1].style
    new = _Piece("", _styled(word, style), style=style)
    if len(pieces) == 1:  # there was no word
        _hand_over(following, new)
    elif opens:  # the sentence
        is_enclosed = _without_pair(gap, pieces[i + 1].gap, False)[0] != gap
        new.gap = _to_last_space(gap) if is_enclosed else gap.rstrip(_PREFIXES)
        following.gap = " " + gap.removeprefix(new.gap)
        _hand_over(following, new)
    elif following.starts or not following.word:  # it closes the sentence, before the full stop
        is_all_quoted = bool(pieces[0].gap.strip())
        following.gap = gap.lstrip(_SUFFIXES if is_all_quoted else _SUFFIXES + _CLOSERS + "\"'’")
        new.gap = gap.removesuffix(following.gap) + " "
    else:  # a comma stays with the word before, and an opening bracket with the word after
        new.gap = _to_last_space(gap) or gap or " "
        following.gap = " " + gap.removeprefix(new.gap)
    pieces.insert(i, new)


def _to_last_space(gap: str) -> str:
    return re.sub(r"(?<!\S)\S+\Z", "", gap)


def _delete(pieces: list[_Piece], i: int) -> None:
    """Take piece i out. The gaps on its two sides become one."""
    gone = pieces.pop(i)
    following = pieces[i]
    in_quotes = '"' in gone.gap and sum(piece.gap.count('"') for piece in [*pieces[:i], gone]) % 2 == 1
    before, after = _without_pair(gone.gap, following.gap, in_quotes)
    before = before.rstrip(_PREFIXES)
    after = after.lstrip(_SUFFIXES)
    opens = i == 0 or (pieces[i - 1].is_markup and not before)  # a tag that touched the word now touches the next
    closes = not following.word or (following.is_markup and not re.search(r"\s", after))
    if len(pieces) == 1:  # no word is left, but a later step may bring one
        following.gap = before + after
    elif gone.starts:  # nothing is left of its sentence for a stop to end
        rest = after.lstrip(_PAUSES + STOPS)
        if after.count("\n") > before.count("\n") and not (opens or closes):  # its paragraph still ends here
            before = before.rstrip() + after.removesuffix(rest).lstrip(STOPS + " ")
        is_apart = not closes and re.search(r"\s", after.removesuffix(rest))  # from a quote or heading that follows
        following.gap = _merged(before, " " + rest if is_apart else rest, opens, closes)
    else:
        following.gap = _merged(before, after, opens and i > 0, closes)
    if gone.starts:
        heir = next(piece for piece in islice(pieces, i, None) if not piece.is_markup)
        if not heir.starts and (heir.word or len(pieces) == 1):
            _hand_over(gone, heir)


def _hand_over(old: _Piece, new: _Piece) -> None:
    new.starts, new.capital = True, old.capital
    old.starts = old.capital = False


def _without_pair(before: str, after: str, in_quotes: bool) -> tuple[str, str]:
    """The gaps around a word, less the brackets or quotes that hold that word alone."""
    for opener, closer in _PAIRS:
        # With spaces inside, a straight quote might as well close another pair.
        space = r"\s*" if opener != closer or (opener == '"' and in_quotes) else ""
        opening = re.search(rf"{re.escape(opener)}{space}[{_PREFIXES}]?\Z", before)
        closing = re.match(rf"([{STOPS}{_SUFFIXES},]*){space}{re.escape(closer)}", after)
        if opening and closing:
            rest = after[closing.end() :]
            inner = closing[1] if closing[1] == "." or not rest.strip(_CLOSERS) else ""  # says "stop."
            return _without_pair(before[: opening.start()], inner + rest, False)
    return before, after


def _merged(before: str, after: str, is_first: bool, is_last: bool) -> str:
    rest = after.lstrip(_PAUSES)
    if is_first:
        return before + rest
    touched_the_word = rest and not re.search(r"\s", after.removesuffix(rest))
    if is_last or rest.startswith(tuple(STOPS + _CLOSERS)) or touched_the_word:  # it now touches the word before
        return before.rstrip(_PAUSES) + (after if after.lstrip() == rest else rest)
    if "\n" in after and "\n" not in before:  # the line still ends here
        return before.rstrip() + ("\r\n" if "\r\n" in after else "\n") + rest
    if not re.search(r"\s", before):  # and/or
        return before.rstrip(_PAUSES) + " " + rest
    return before + rest


def _joined(pieces: list[_Piece]) -> str:
    text = ""
    previous = ""
    for piece, following in zip(pieces, [*pieces[1:], pieces[-1]], strict=True):
        word = _cased(piece, following)
        gap = piece.gap
        if previous.endswith(".") and gap.startswith("."):  # St. at a sentence's end
            gap = gap[1:]
        text += _kept_apart(previous, gap, word) + word
        previous = word
    return text


def _cased(piece: _Piece, following: _Piece) -> str:
    word = piece.word
    if piece.verbatim:
        return word
    if piece.capital:
        return _styled(word, _raised)
    if piece.had_capital and piece.style is str and word.istitle() and word.lower() in NEVER_NAMES:
        may_open_a_name = following.word.istitle() and word.lower() not in DETERMINERS  # White House
        return word if may_open_a_name else word.lower()
    return word


def _kept_apart(left: str, gap: str, right: str) -> str:
    """The gap, with a space where two words would otherwise read as one: 3 and 5 around a dot."""
    for spaced in gap, gap + " ", " " + gap:
        if words(left + spaced + right) == words(left) + words(right):
            return spaced
    return f" {gap} "
