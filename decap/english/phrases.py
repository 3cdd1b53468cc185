"""A sentence as phrases, by rules of English: where a noun's phrase begins and ends, and what stands between them.

Each phrase gets a letter, so that a sentence is a short string that patterns can read:

    A cat | , | wearing | a red hat | , | is | placed | next to | it      n,gn,vepo

n a noun with its modifiers   p prepositions   c and, or      r a word that opens a clause   , a comma
v a verb with a tense         g a verb's -ing  e its passive  a an adverb or lone adjective  x other punctuation
s a pronoun as subject        o one as object
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decap.english.forms import ADJECTIVES, COLOURS, ONE, SEVERAL, is_participle, is_plural, plural

MATERIALS = set("wooden metal plastic brick stone concrete leather ceramic steel wicker marble".split())
LOOKS = COLOURS | MATERIALS
COMPOUNDS = {  # two words for one thing, each with the word that may stand for it alone
    ("hot", "dog"): "hotdog",
    ("teddy", "bear"): "teddy",
    ("fire", "hydrant"): "hydrant",
    ("cell", "phone"): "cellphone",
    ("traffic", "light"): "stoplight",
    ("parking", "meter"): "meter",
    **dict.fromkeys([("stop", "sign"), ("wine", "glass"), ("tennis", "racket"), ("baseball", "bat")], ""),
    **dict.fromkeys([("dining", "table"), ("potted", "plant"), ("remote", "control"), ("ice", "cream")], ""),
}
PAIRS = {(first, last) for first, one in COMPOUNDS for last in (one, plural(one))}

_VERBS = set(
    """sit stand lie lay rest walk run ride hold wear carry look play eat drink fly hang lean sleep wait graze pose
    smile show feature depict display capture showcase contain include fill cover surround rise stretch appear seem
    travel pass cross jump swing throw catch hit pull push watch use take make gather grow float perch occupy spread
    stare gaze reach lead extend drive move swim prepare talk serve enjoy add create crouch glide peek
    nap chase climb relax curl share roam lounge shine glow""".split()
)
_VERBS_IN_S = {plural(verb) for verb in _VERBS}
_KINDS = {
    word: kind
    for kind, listed in dict(
        d="the his her its their my our your some all",
        p="""in on at with by of to for from into onto over under near next beside behind above below between through
        across along around against inside outside off out up down beneath underneath atop toward towards alongside
        among past beyond during without including throughout within amid like upon amidst amongst despite about via
        after before""",
        c="and or",
        r="that which who while whilst as where but when because what how if whether although though since until so",
        v="is are was were be been being has have had",
        e="seen found visible made worn held laid hung set built cut present taken",
        a="""also nearby together there here away overhead very just still further farther closer additionally not
        well outdoors indoors alone ahead upright moreover furthermore meanwhile however overall then now again yet
        today yesterday sometimes almost even only forth asleep awake""",
        s="he she they we i you",
        o="it them him itself themselves himself herself others everyone everything nobody nothing something",
    ).items()
    for word in listed.split()
} | dict.fromkeys(ONE | SEVERAL, "d")
_FIXED = re.compile(  # several words that do the work of one
    r"\b(?:(?P<p>in front of|on top of|(?:in|on|at|to) the (?:middle|center|left|right|side|edge) of|close to|full of"
    r"|(?<=\w )such as|filled with|in addition to|apart from)|(?P<c>as well as)|(?P<o>each other|one another)"
    r"|(?P<v>can(?: also)?(?= be))|(?P<s>(?:there|it)(?= is| are| has))|(?P<d>at least|a total of)"
    r"|(?P<n>close up|pick up(?= truck)|dining|living)|(?P<j>(?:snow|grass|tree) (?:covered|lined))"
    r"|(?P<a>upside down|as well|side by side|close by|in total|back and forth))\b"
)


class Phrase(NamedTuple):
    kind: str
    places: range  # of its words, from 1. Punctuation has none, and starts at the word after it


def pauses_of(gaps: Sequence[str]) -> dict[int, str]:
    """The punctuation before each word that has any, from the gaps between a sentence's words."""
    marks = {at: gap.strip() for at, gap in enumerate(gaps, 2)}
    return {at: "," if mark == "," else "x" for at, mark in marks.items() if mark}


def _kind(x: Sequence[str], i: int, earlier: str, following: str) -> str:
    """Of word i, from the kinds before it. Within a noun's phrase, d is a determiner and j an adjective.

    `following` is the next word, unless punctuation comes first.
    """
    word = x[i]
    before = earlier[-1:]
    modifies = before in ("d", "j", "")
    if word in _KINDS:
        return "j" if modifies and before and _KINDS[word] in "ea" else _KINDS[word]
    if _is_an_adjective(word) or word.endswith("'s"):
        return "j"
    if word.isdigit():
        return "d"
    if is_participle(word) and word.endswith("ing"):
        is_a_purpose = following in ("area", "lot", "board", "space", "room", "shoes", "meter")  # a seating area
        return "j" if modifies or is_a_purpose else "g"
    if is_participle(word):
        opens_a_member = before in ("c", ",") and is_open(following) and not following.endswith("ly")  # and diced ham
        return "j" if modifies or before == "p" or opens_a_member else "e"
    if len(word) > 5 and word.endswith("ly") and word not in ("family", "butterfly", "assembly", "dragonfly"):
        return "j" if modifies and before else "a"
    return "v" if _is_a_verb(x, i, earlier, following) else "n"


def is_open(word: str) -> bool:
    """Whether it is of the classes that no list can hold: a noun, a verb or an adjective."""
    return bool(word) and word not in _KINDS


def _is_an_adjective(word: str) -> bool:
    return word in ADJECTIVES or word in MATERIALS or word.endswith(("ous", "less", "ddish", "owish", "nish", "yish"))


def _is_a_verb(x: Sequence[str], i: int, earlier: str, following: str) -> bool:
    word, previous, before = x[i], x[i - 1], earlier[-1:]
    has_subject = before in ("n", "s", "r", "a", "o", "c", ",")
    if word in _VERBS_IN_S and has_subject:
        return True
    is_several = is_plural(previous) or ("c" in earlier and set(earlier) <= set("djnc,"))  # a dog and a cat
    if word in _VERBS and (previous == "to" or (has_subject and (before != "n" or is_several))):
        return True

    # Any other verb shows by its place.
    has_object = following in ("a", "an", "the", "his", "her", "its", "their")
    if before != "n":
        return has_object and (before in ("c", "r", "s") or previous == "to")
    if "v" in re.split("[cr,]", earlier)[-1]:  # its clause has one
        return False
    phrase = len(earlier.rstrip("jn"))  # where the noun's modifiers begin
    is_of_one = earlier[phrase - 1 : phrase] == "d" and x[phrase - 1] in ONE
    if is_plural(word):
        return not is_plural(previous) and (
            has_object or (is_of_one and (bool(following) or phrase == 1))
        )  # a lamp glows on
    follows_a_head = is_plural(previous) and not is_of_one and previous not in ("sports", "kids", "clothes")
    return follows_a_head and _KINDS.get(following) in ("d", "p")  # rocks poke through


def kinds_of(x: Sequence[str], pauses: Mapping[int, str]) -> list[str]:
    """A letter for each word."""
    line = " ".join(x)
    fixed: dict[int, str] = {}
    for found in _FIXED.finditer(line):
        first = line.count(" ", 0, found.start())
        fixed |= dict.fromkeys(range(first, first + len(found[0].split())), str(found.lastgroup))
    kinds = ""
    for i, word in enumerate(x):
        following = x[i + 1] if i + 1 < len(x) and i + 2 not in pauses else ""
        earlier = kinds + "," if i + 1 in pauses and not kinds.endswith("j") else kinds
        joins_adjectives = word == "and" and kinds.endswith("j") and _is_an_adjective(following)
        kinds += "j" if joins_adjectives else fixed.get(i) or _kind(x, i, earlier, following)
    return list(kinds)


def phrases(x: Sequence[str], pauses: Mapping[int, str]) -> list[Phrase]:
    """In order. "A vase of roses" is one phrase, and so is "a tall, red and white vase"."""
    kinds = kinds_of(x, pauses)
    marks = [pauses.get(at, " ") for at in range(1, len(x) + 1)]
    letters = ["f" if word == "of" and kind == "p" else kind for word, kind in zip(x, kinds, strict=True)]
    line = "".join(mark + letter for mark, letter in zip(marks, letters, strict=True))  # two characters a word

    noun = r"(?:d )*(?:(?:j[ ,]|n )*n|(?<=d )(?:j )*j)|(?:d )*d"
    runs = rf"(?P<n>(?:{noun})(?: f (?:{noun}))*)|(?P<p>[pf](?: [pf])*)|(?P<a>j(?: j)*)|(\w)(?: \4)*|,"
    found = []
    for run in re.finditer(runs, line):
        first = run.start() // 2 + 1
        if run.start() % 2 == 0:  # punctuation
            found.append(Phrase(run[0][0], range(first, first)))
        else:
            found.append(Phrase(run.lastgroup or run[0][0], range(first, run.end() // 2 + 1)))
    return found


def nouns(x: Sequence[str], pauses: Mapping[int, str]) -> dict[int, int]:
    """For each word of a noun's phrase, that noun's position. In "the bus is red", "red" is the bus's too."""
    of_word: dict[int, int] = {}
    subject = None
    found = phrases(x, pauses)
    for i, (kind, places) in enumerate(found):
        if kind == "n":
            noun = places[-1]
            for at in reversed(places):
                noun = at - 1 if x[at - 1] == "of" else noun
                of_word[at] = noun
            subject = subject or places[-1]
        elif kind == "a" and subject and i and found[i - 1].kind == "v":
            of_word |= dict.fromkeys(places, subject)
    return of_word
