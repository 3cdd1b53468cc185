"""Captions as words: splitting typed text into words and sentences, and a few rules of English.

retyping.py puts edits back into a caption as it was typed.
"""

import html
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

from data import GLUE, MAX_WORDS, WORD
from data import words as words
from noise import REPLACE, Edit

FUNCTION_WORDS = GLUE | set(
    """for from into onto over under near next beside behind above below between through across along around against
    inside outside off out up down as but while that which who this these those there here it he she they them some
    was were be been has have had does no not together very""".split()
)
# A capital on one of these comes from its place in the sentence. On any other word it may be a name's.
DETERMINERS = set("a an the this these there some several many two three four five it he she they".split())
NEVER_NAMES = DETERMINERS | set(
    """one six his her its their in on at with of and is are someone people person man men woman women boy boys girl
    girls child children kid kids baby group couple dog dogs cat cats large small big little young old black white
    brown red blue green yellow photo picture view close close-up closeup""".split()
)
COMMON_CAPITALS = set("i tv tvs suv rv atv dvd cd pc bbq t-shirt t-shirts frisbee frisbees".split())  # yet no names

# Words and sentences

_ENDINGS = (
    r"com|org|net|edu|gov|io|co\.\w\w|jpe?g|png|gif|webp|bmp|tiff?|heic|avif|svg|raw|mp4|mov|pdf|txt|json|csv|html?"
)
ADDRESS = re.compile(  # a link, an e-mail address, a handle, a hashtag, a path, or the name of a file
    rf"""(?ix) (?<![^\s(\[<"“,;]) (?=[^\s(\[<"“,;])
    (?: (?:\w+://|www\.|[a-z]:\\|[.~]*/\w+/|[@\#][^\W\d]) \S*
      | [^\s(\[<"“,;]* (?: \w@\w | \w\.(?:{_ENDINGS})\b | \w\.(?-i:[a-z]{{2,4}})/ | [^\W_]_[^\W_] ) [^\s,;]*
      | (?:img|dsc[fn]?|pxl|dcim)-?\d+ )"""
)

MARKUP = re.compile(
    r"""(?xs)
    (?: <!--[^<]*?--> | <(?P<code>script|style)\b[^<>]*> [^<]* </(?P=code)>
      | <[^\s<>]+> [\s(\[{]* \d[\d\s.,;()\[\]{}]* </?[^\s<>]*(?:box|quad|point|det)[^\s<>]*>  # with coordinates
      | <[^\s<>"]+ (?:\ [^\s<>"]+)? (?:\ /)? >  # a tag, a model's token or a trigger word
      | <[\w:!?-]+ \s [^<>="]* = (?:[^<>"]|"[^"<]*")* >  # a tag with attributes
      | \[{1,2} \d[\d.]* (?:[,;]\ ?\d[\d.]*)+ \]{1,2}  # a box: [0.1, 0.2, 0.5, 0.9]
      | \[ (?:/?[A-Z_]+\d*|/?[biu]|trigger|name) \] | \{{1,2} \w+ \}{1,2}  # a slot of a template
      | \b\w* &\w(?:acute|grave|uml|circ|tilde|cedil|ring|slash); \w*  # caf&eacute;
      | &(?:\#39|\#x27|\#8217|apos|rsquo);(?:s|t)\b | (?P<entity>&\#?\w+;) )
    (?:['’]s\b)?"""
)
_BLOCK = re.compile(r"(?i)</?(?:p|div|li|t[dhr]|h\d|figcaption|caption|title|blockquote)[\s>]")  # ends a sentence

STOPS = ".!?…।॥。！？؟"
_ABBREVIATIONS = set("mr mrs ms dr prof jr sr st mt ft ave rd blvd vs etc inc co ltd approx lb lbs oz".split())
_OPENERS = set("A An The There This These It Its He She They His Her Their Some Two In On".split())


def typed_words(text: str) -> tuple[list[str], list[str]]:
    """The n words as they were typed, and the n + 1 gaps around them. Gap i comes before word i."""
    parts = WORD.split(text)
    return parts[1::2], parts[::2]


def covered(text: str, stretches: Iterable[tuple[int, int]]) -> set[int]:
    """The positions, from 1, of the words that begin within these stretches of the text's characters."""
    starts = [word.start() for word in WORD.finditer(text)]
    positions: set[int] = set()
    for first, last in stretches:
        positions.update(range(bisect_left(starts, first) + 1, bisect_left(starts, last) + 1))
    return positions


def prose(text: str) -> tuple[str, list[int]]:
    """The text with spaces for its markup, and the position in the whole (from 1) of each word that is left."""
    plain = MARKUP.sub(_blank, text)
    starts = [word.start() for word in WORD.finditer(text)]
    return plain, [bisect_left(starts, word.start() + 1) for word in WORD.finditer(plain)]


def _blank(markup: re.Match[str]) -> str:
    """As long as the markup, with any punctuation that it stands for."""
    if _BLOCK.match(markup[0]):
        return "\n\n".ljust(len(markup[0]))
    sign = html.unescape(markup["entity"] or "")
    is_punctuation = len(sign) == 1 and unicodedata.category(sign).startswith("P")
    return (sign if is_punctuation else "").center(len(markup[0]))


def sentences(text: str, cut: bool = True) -> list[range]:
    """Each sentence, as indices into `words(text)`. With `cut`, one that is too long for the model comes in parts."""
    plain, places = prose(text)
    typed, gaps = typed_words(plain)
    starts = [places[i] - 1 for i in range(1, len(typed)) if _ends_sentence(typed[i - 1], gaps[i], typed[i])]
    _, gaps = typed_words(text)
    whole = [range(*ends) for ends in pairwise([0, *starts, len(gaps) - 1]) if ends[0] < ends[1]]
    return [part for span in whole for part in _parts(span, gaps)] if cut else whole


def _parts(span: range, gaps: list[str]) -> list[range]:
    """Cut near the middle: at punctuation, if there is any."""
    if len(span) <= MAX_WORDS:
        return [span]
    middle, reach = span.start + len(span) // 2, len(span) // 3
    at = min(range(middle - reach, middle + reach), key=lambda i: (gaps[i] == " ", abs(i - middle)))
    return _parts(range(span.start, at), gaps) + _parts(range(at, span.stop), gaps)


def is_abbreviated(word: str, gap: str, following: str) -> bool:
    """Whether the gap opens with a dot that belongs to the word, as in St., U.S. and No. 5."""
    if not gap.startswith(".") or gap.startswith(".."):
        return False
    if word.lower() == "no":
        return following[:1].isdigit()
    is_initial = len(word) == 1 and word.lower() != word.upper()
    return is_initial or word.lower() in _ABBREVIATIONS


def _ends_sentence(word: str, gap: str, following: str) -> bool:
    if gap.count("\n") > 1 and not following.islower():  # a new paragraph
        return True
    if is_abbreviated(word, gap, following):
        if gap[1:].isspace() and following in _OPENERS:  # on Main St. A bus waits
            return True
        gap = gap[1:]
    if not any(stop in gap for stop in STOPS):
        return False
    if gap == ".":  # example.com, but also: a ball.The dog
        return following.istitle()
    if gap.endswith(" .") and following[0].isdigit():  # a .22 rifle
        return False
    if re.search(r"\.\.|…|[!?][\"”’')]", gap):  # a dog... running; "Stop!" she says
        return not following[0].islower()
    return True


# What is not a caption in English

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Chinese characters.
_GRAMMAR = set("a an the and or but is are was were has have this there".split())  # tags do without these


def is_json(text: str) -> bool:
    """Whether it opens as a JSON object or list does, or as a line of one. A chat model may put a fence around it."""
    return bool(re.match(r"""\s*(?:```\w*\s*)?(?:[{\[]\s*["'{\[]|"[^"\n]+"\s*:\s*["{\[\d])""", text))


def is_tag_list(text: str) -> bool:
    """Whether it is a list of short tags, such as "1girl, solo, blue sky" or "#dog #beach", and not a sentence."""
    if re.fullmatch(r"\s*#[^\s#]+(?:\s+#[^\s#]+)*\s*", text):
        return True
    tags = [part.lower().split() for part in re.split(r"[,;|，、]", text) if WORD.search(part)]
    if len(tags) < 3:
        return False
    like_prose = [tag for tag in tags if len(tag) > 4 or _GRAMMAR.intersection(tag)]
    is_terse = sum(map(len, tags)) <= 2.5 * len(tags)
    return is_terse and len(like_prose) <= len(tags) // 8  # a long list may hold a "black and white"


# Slips that need no photo to be seen

_MAY_BE_DOUBLED = set(
    "very really so far long many much had that her no bye ha yo tuk pom choo cous mahi bon knock orange".split()
)
_SOUNDS_LIKE_A_CONSONANT = re.compile(
    r"eu|ewe|one(?!r)|once|ouija|u(?:[bfgklrstv][aeiou]|kr|ni(?![dmn]|nt)|nidir|nanim)|(?:u|uk|us|usb|ups|uv)\b"
)
_SOUNDS_LIKE_A_VOWEL = re.compile(
    r"[aeiouàáâäåèéêëìíîïòóôöùúûü]|hour|honest|hono|heir|hors\b|xbox|xmas|8|1[18](?:\d\d)?(?!\d)"
    r"|(?:[fhlmnrsx]|suv|lcd|led|hd|hdtv|hp|rv|mp3|mri|nba|nfl|nyc|fbi|slr)\b"  # said letter by letter
)
_TAKES_EITHER = re.compile(r"herb|histori|(?:and|or|is|are|of|in|on|at|as|a|an)$")  # or "a" is no article: vitamin A is


def doubled(text: str) -> list[int]:
    """The positions, from 1, of the words that wrongly repeat the word before them."""
    typed, gaps = typed_words(text)
    x = words(text)
    positions = []
    for i in range(1, len(x)):
        if x[i] != x[i - 1] or not gaps[i].isspace():
            continue
        is_name = typed[i - 1].istitle() and typed[i].istitle() and x[i] not in GLUE  # Bora Bora
        if not (is_name or x[i] in _MAY_BE_DOUBLED or x[i][0].isdigit()):
            positions.append(i + 1)
    return positions


def article_edits(x: list[str], changed: Iterable[int]) -> list[Edit]:
    """The edits that mend "a" and "an" before the words at the changed positions (from 1), or at those positions."""
    near = {at for position in changed for at in (position - 1, position)}
    edits = []
    for at in sorted(near):
        if not 1 <= at < len(x) or x[at - 1] not in ("a", "an") or _TAKES_EITHER.match(x[at]):
            continue
        takes_an = _SOUNDS_LIKE_A_VOWEL.match(x[at]) and not _SOUNDS_LIKE_A_CONSONANT.match(x[at])
        article = "an" if takes_an else "a"
        if x[at - 1] != article:
            edits.append(Edit(REPLACE, at, article))
    return edits
