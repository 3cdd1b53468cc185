"""Putting word edits back into a caption as it was typed, with its capitals, punctuation and spacing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from decap.text import STOPS, is_abbreviated, sentences, typed_words, words
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply

_PAIRS = list(zip("([{<“‘«„\"'*", ")]}>”’»“\"'*", strict=True))
_CLOSERS = ")]}”»"
_PAUSES = ",;:/&-–— \t\r\n\xa0"  # what only separates two words, and so goes with either
_PREFIXES = "$£€#@"
_SUFFIXES = "%°"
_DETERMINERS = set("a an the this these there some several many two three four five it he she they".split())
# A capital on one of these comes from its place in the sentence. On any other word it may be a name's, and stays.
_NEVER_NAMES = _DETERMINERS | set(
    """one six his her its their in on at with of and is are someone people person man men woman women boy boys girl
    girls child children kid kids baby group couple dog dogs cat cats large small big little young old black white
    brown red blue green yellow photo picture view close""".split()
)


@dataclass
class _Piece:
    gap: str  # what stands before the word
    word: str  # empty in the last piece, whose gap ends the caption
    starts: bool = False  # a sentence
    capital: bool = False  # it holds that sentence's capital
    had_capital: bool = False  # as typed


def retype(text: str, steps: Sequence[Sequence[Edit]]) -> str:
    """Apply edits to a typed caption. The result's words are always those of the edits replayed on `words(text)`."""
    pieces = _pieces(text)
    for edits in steps:
        if any(edit.op not in (KEEP, DELETE, INSERT, REPLACE) for edit in edits):
            edits = _to_the_same_effect(words(_joined(pieces)), edits)
        for edit in sorted(edits, key=lambda edit: -edit.at):  # from the right, so that positions hold
            if edit.op == REPLACE:
                pieces[edit.at - 1].word = edit.word
                pieces[edit.at - 1].had_capital = False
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
    typed, gaps = typed_words(text)
    pieces = [_Piece(gap, word) for gap, word in zip(gaps, [*typed, ""], strict=True)]
    for sentence in sentences(text):
        first = pieces[sentence.start]
        first.starts = True
        first.capital = first.had_capital = first.word[0].isupper()
        for i in sentence[:-1]:
            if is_abbreviated(typed[i], gaps[i + 1], typed[i + 1]):  # its dot comes and goes with it
                pieces[i].word += "."
                pieces[i + 1].gap = gaps[i + 1][1:]
    return pieces


def _insert(pieces: list[_Piece], i: int, word: str) -> None:
    """Put a word before piece i. The gap there is shared out between the two."""
    following = pieces[i]
    gap = following.gap
    new = _Piece("", word)
    if len(pieces) == 1:  # there was no word
        _hand_over(following, new)
    elif i == 0 or (following.starts and word.lower() in _DETERMINERS):  # it opens the sentence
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
    in_quotes = sum(piece.gap.count('"') for piece in [*pieces[:i], gone]) % 2 == 1
    before, after = _without_pair(gone.gap, following.gap, in_quotes)
    before = before.rstrip(_PREFIXES)
    after = after.lstrip(_SUFFIXES)
    if len(pieces) == 1:  # no word is left, but a later step may bring one
        following.gap = before + after
    elif gone.starts:  # nothing is left of its sentence for a stop to end
        following.gap = _merged(before, after.lstrip(_PAUSES + STOPS), i == 0, not following.word)
    else:
        following.gap = _merged(before, after, False, not following.word)
    if gone.starts and not following.starts and (following.word or len(pieces) == 1):
        _hand_over(gone, following)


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
    if piece.capital and word.islower():  # so iPhone is left alone
        raised = word[0].upper() + word[1:]
        return raised if words(raised) == words(word) else word  # ß has no capital
    if piece.had_capital and not piece.capital and word.istitle() and word.lower() in _NEVER_NAMES:
        may_open_a_name = following.word.istitle() and word.lower() not in _DETERMINERS  # White House
        return word if may_open_a_name else word.lower()
    return word


def _kept_apart(left: str, gap: str, right: str) -> str:
    """The gap, with a space where two words would otherwise read as one: 3 and 5 around a dot."""
    for spaced in gap, gap + " ", " " + gap:
        if words(left + spaced + right) == words(left) + words(right):
            return spaced
    return f" {gap} "
