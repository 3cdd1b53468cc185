"""Taking a word out of a sentence: which words go with it. The patterns read the letters of phrases.py.

A noun goes as a member of its list, or with its preposition, its verb or its whole clause. An adjective goes alone.
Where no rule is sure to leave English, or other things would be lost with it, the word can't go.
"""

import re

from decap.english.forms import COLOURS, is_participle, lemma
from decap.english.lists import list_around, without_member
from decap.english.phrases import PAIRS, is_open
from decap.english.sentence import (
    DEFINITE,
    ONE_OF_SEVERAL,
    OWNERS,
    PLACINGS,
    POINTING_BACK,
    POSTURES,
    RELATIVES,
    Change,
    Sentence,
    deletion,
    verbs,
)

_NEEDS_NO_OBJECT = verbs(
    """walk run sleep fl graz play pos smil wait jump swim ski surf park eat float sail travel driv nap meditat huddl
    gather seat cook work danc"""
)
_CONTAINERS = set("plate bowl cup mug glass vase box bag basket bottle jar tray pot pan platter shelf table".split())
_SCENES = set("room kitchen bathroom bedroom office street road beach field park area table desk counter".split())
_SPOTS = {"top", "side", "sides", "background", "foreground"}
_SHADES = {"light", "dark", "bright", "pale", "deep"}


def without(s: Sentence, at: int) -> Change | None:
    """It may be the whole sentence that goes."""
    if not s.names_a_thing(at):
        return _without_adjective(s, at)
    i = next(i for i, phrase in enumerate(s.phrases) if at in phrase.places)
    if _is_unclear(s, i):
        return None
    change = _without_contents(s, i, at) or _without_noun(s, i, at)
    return change if change and not _loses_more(s, i, change) else None


def _is_unclear(s: Sentence, i: int) -> bool:
    """As are two nouns in a row, "to keep people away", "for the bus to pass" and "Answer: ..."."""
    after = s.phrases[i].places.stop
    is_a_verb = s.words(i - 1) == ["to"] and is_open(s.first_word(i))
    has_a_verb = s.word(after) == "to" and is_open(s.word(after + 1))
    is_a_heading = i == 0 and s.line[1:2] == "x"
    return "nn" in s.line[max(0, i - 1) : i + 2] or is_a_verb or has_a_verb or is_a_heading


def _loses_more(s: Sentence, i: int, change: Change) -> bool:
    """Whether other things go too. One may, if it only says more of this one: "a child with a kite"."""
    gone = set(change.gone)
    lost = [j for j, phrase in enumerate(s.phrases) if j != i and phrase.places.start in gone and _is_new(s, j)]
    return len(lost) > 1 or any(j < i or re.search("[,c]", s.line[i:j]) for j in lost)


def _is_new(s: Sentence, i: int) -> bool:
    """Whether it is a thing that the caption brings up here, and nowhere else."""
    at = s.phrases[i].places.stop - 1
    if s.line[i] != "n" or not s.names_a_thing(at) or at in s.context.aside:
        return False
    return DEFINITE.isdisjoint(s.words(i)) and lemma(s.word(at)) not in s.context.repeated


# A part of a noun's phrase


def _without_adjective(s: Sentence, at: int) -> Change | None:
    """Or a noun that serves as one: "a glass table"."""
    word, part = s.word(at), s.part_of(at)
    is_monochrome = word in ("black", "white") and part and part[-1] in s.unseen  # a black and white photo
    if s.kind(at) not in "jn" or not is_open(word) or word in ONE_OF_SEVERAL or at in s.unseen or is_monochrome:
        return None
    first, stop = at, at + 1
    while first not in s.pauses and _is_a_degree(s, first - 1, word):
        first -= 1
    if (s.word(stop), s.kind(stop)) == ("and", "j"):  # a [black and] white cat
        stop += 1
    elif (s.word(first - 1), s.kind(first - 1)) == ("and", "j"):
        first -= 1
    elif not part or at == part[-1] or not _only_modifies(s, at, part):
        return None

    follows_adjective = s.kind(first - 1) == "j"
    is_listed = stop in s.pauses or (first in s.pauses and follows_adjective)
    if is_listed and "and" in s.x[max(0, first - 3) : stop + 1]:  # red, white and blue
        return None
    if "x" in (s.pauses.get(first), s.pauses.get(stop)):
        return None
    return deletion(range(first, stop), stop in s.pauses if follows_adjective else None)


def _is_a_degree(s: Sentence, at: int, adjective: str) -> bool:
    """Such as "very old", "dark blue" and "brightly lit"."""
    word = s.word(at)
    return word == "very" or (word in _SHADES and adjective in COLOURS) or (word.endswith("ly") and s.kind(at) == "j")


def _only_modifies(s: Sentence, at: int, part: range) -> bool:
    """Not in "a hot dog bun", "a pillow covered chair", or "the man surfs" if that was read as one noun."""
    word, following = s.word(at), s.word(at + 1)
    if s.kind(part[-1]) != "n" or (s.word(at - 1), word) in PAIRS or (word, following) in PAIRS:
        return False
    if following in ("covered", "colored", "lined", "looking", "shaped"):
        return False
    may_be_the_subject = "v" not in s.kinds and set(s.kinds[:at]) <= set("djnc")
    return s.kind(at) == "j" or not (may_be_the_subject or is_participle(following))


def _without_contents(s: Sentence, i: int, at: int) -> Change | None:
    """Of "a plate of cookies", the plate stays."""
    places, part = s.phrases[i].places, s.part_of(at)
    if not part or part.stop != places.stop or part.start == places.start:
        return None
    is_listed = re.match(",?cn|,n", s.line[i + 1 :]) and is_open(s.first_word(i + 2))  # of cookies and cakes
    if is_listed or lemma(s.word(part.start - 2)) not in _CONTAINERS:
        return None
    return deletion(range(part.start - 1, part.stop))


# A noun's whole phrase


def _without_noun(s: Sentence, i: int, at: int) -> Change | None:
    first, stop = s.clause_of(i)
    members = list_around(s, i)
    if len(members) > 1:
        return without_member(s, members, i, at)
    if s.is_a_subject(i):
        return _without_clause(s, first, stop)
    if s.line[first:i] == "p":  # on the table, a cat sits
        return s.cut(first, i + 2) if s.line[i + 1 : i + 2] == "," and not first else None
    end = _end_of_phrase(s, i)
    if end is None or s.last_word(i - 1) == "between":
        return None
    return _without_preposition(s, i, end) if s.line[i - 1] == "p" else _without_verb(s, i, end)


def _end_of_phrase(s: Sentence, i: int) -> int | None:
    """Past what is said of the noun: "a dog that sleeps", "a cup next to it". None if that is unclear."""
    first, stop = s.clause_of(i)
    before, after = s.line[first:i], s.line[i + 1 : stop]
    if s.last_word(i - 1) == "with":
        if before.endswith(",p") or _is_placed_on_its_host(s, i):
            return s.end_of("[^,]*", i, stop)
    elif after.startswith("g") and (after.startswith("gn") or "v" not in before or POSTURES.match(s.last_word(i - 2))):
        return None  # a man on a bench reading a book
    elif before.endswith("g") and after.startswith("pn") and s.first_word(i + 2) in OWNERS:
        return i + 3  # carrying a board on his shoulder

    if re.search("[vge]", before):
        end = s.end_of(r",?rv[^,]*|[ge][^,c]*|a?(?:po|p$|a)", i + 1, stop)
    else:  # the clause's own verb may yet come
        end = s.end_of(r"rv[^,v]*$|a?(?:[ge]?po|a$|[ge]a?$)", i + 1, stop)
    is_left_over = re.match(r"c[^vge]|[ge]" if end == i + 1 else "c", s.line[end:stop])
    return None if is_left_over or _needs_the_noun(s, end) else end


def _is_placed_on_its_host(s: Sentence, i: int) -> bool:
    """As in "a woman with a cat on her lap" and "a room with a cat on the bed". Not "a man with a dog on a beach"."""
    if s.line[i + 1 : i + 3] != "pn":
        return False
    place = s.words(i + 2)
    is_in_a_scene = lemma(s.last_word(i - 2)) in _SCENES and place[0] == "the"
    return is_in_a_scene or place[0] in OWNERS or not _SPOTS.isdisjoint(place)


def _needs_the_noun(s: Sentence, i: int) -> bool:
    """Whether the words from here on do: "that is thick", ", each with a hat"."""
    if s.line[i : i + 1] == ",":
        return s.first_word(i + 1) in RELATIVES | ONE_OF_SEVERAL | {"including", "such"}
    return s.first_word(i) in RELATIVES | {"including", "such", "of", "to"}


def _without_preposition(s: Sentence, i: int, end: int) -> Change | None:
    first, stop = s.clause_of(i)
    before = s.line[first:i]
    if not re.search("[vge]p$", before):  # a cat [with a ball]
        start = i - 2 if before.endswith(",p") else i - 1
        return s.cut(start, end) if re.search("[noa],?p$", before) else None
    verb = s.last_word(i - 2)
    has_another_place = s.line[end:stop].startswith("pn") and (POSTURES.match(verb) or PLACINGS.match(verb))
    is_all_there_is = s.context.is_first and re.fullmatch("n(?:pn)*vg?p", before) and end == len(s.line)
    if _NEEDS_NO_OBJECT.match(verb) or has_another_place or (is_all_there_is and POSTURES.match(verb)):
        return s.cut(i - 1, end)
    return _without_verb(s, i, end)


def _without_verb(s: Sentence, i: int, end: int) -> Change | None:
    """The noun is an object, and its verb can't do without it."""
    first, stop = s.clause_of(i)
    found = re.search(r"(,?[cr]?)(a?(?:va?(?:g|e|ge)?|[ge])a?p?)$", s.line[first:i])
    if not found:
        return None
    link, verb = found.groups()
    start = first + found.start()
    if link:  # a man[, holding a kite,] walks; he walks [and holds a kite]
        end = s.end_of(r"[^,c]*" if "v" in verb or link != "," else "", end, stop)
        closes_with_a_comma = link[0] == "," and s.line[end : end + 2] == ",v"
        return s.cut(start, end + 1 if closes_with_a_comma else end)
    if "v" not in verb:  # a man [holding a kite and] walking
        return s.cut(start, s.end_of(r"c(?=[ge])", end, stop))
    if s.line[end : end + 2] == "cv":  # he [holds a kite and] walks
        return None if re.search("[ge]", verb) else s.cut(start, end + 1)
    return _without_clause(s, first, stop) if re.fullmatch(r"a?(?:p[no])?", s.line[end:stop]) else None


def _without_clause(s: Sentence, first: int, stop: int) -> Change | None:
    """With the clauses that lean on it: "the board is red and its fin is blue"."""
    joints = dict(s.joints)  # from where a clause ends to where the next begins
    while stop in joints and _leans_back(s, joints[stop]):
        _, stop = s.clause_of(joints[stop])
    if first:
        return s.cut(next(start for start, end in s.joints if end == first), stop)
    if stop in joints and s.last_word(joints[stop] - 1) in RELATIVES:
        return None
    return s.cut(0, joints.get(stop, stop))


def _leans_back(s: Sentence, first: int) -> bool:
    said = [word for i in range(*s.clause_of(first)) for word in s.words(i)]
    return said[0] in POINTING_BACK or (said[0] == "there" and "it" in said)
