"""Taking a word out of a sentence: which words go with it, and what mends the rest. phrases.py has the letters.

A noun goes as a member of its list, or with its preposition, its verb or its whole clause. An adjective goes alone.
Where no rule is sure to leave English, or other things would be lost with it, the word can't go.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from decap.english.claims import unseen
from decap.english.forms import COLOURS, is_participle, is_plural, lemma, plural, stem
from decap.english.phrases import PAIRS, is_open, kinds_of, phrases
from decap.english.text import FUNCTION_WORDS
from noise import DELETE, INSERT, REPLACE, Edit


def _verbs(stems: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(stems.split())})\w?(?:e?s|ing|ed)?$")


_NEEDS_NO_OBJECT = _verbs(
    """sit stand walk run sleep fl graz play rest pos smil wait jump swim ski surf park eat lie lay ly float sail travel
    driv nap meditat huddl gather seat cook work danc"""
)
_NEEDS_A_PLACE = _verbs("sit stand rest lie lay ly")  # "there is a cup sitting" is no sentence
_OF_A_PLACE = _verbs("plac position locat situat seen found visible arrang scatter perch mount set prop")
_OWNERS = {"his", "her", "its", "their"}
DEFINITE = _OWNERS | {"the", "this", "these", "those", "both"}
_ONE_OF_SEVERAL = {"one", "some", "each", "both", "other", "others", "another"}
_THE_REST = {"one", "another", "others", "the other", "the others"}
_POINTING_BACK = DEFINITE - {"the"} | _ONE_OF_SEVERAL | {"it", "it's", "they", "he", "she"}
_OF_SEVERAL = set("each both all they them their themselves another other respectively".split())
_NEED_TWO = set("between both either combination mix mixture blend contrast pair interplay juxtaposition".split())
_CONTAINERS = set("plate bowl cup mug glass vase box bag basket bottle jar tray pot pan platter shelf table".split())
_SCENES = set("room kitchen bathroom bedroom office street road beach field park area table desk counter".split())
_RELATIVES = {"who", "which", "that", "where"}
_NEVER_LAST = FUNCTION_WORDS - {"it", "them", "together", "outside", "up"} | {"closer", "taken", "complete", "ready"}
_NO_THINGS = {"other", "same", "left", "right", "top", "bottom", "front", "back", "end", "part"}
_DEGREES = set("very light dark bright pale deep".split())
_OPENS_A_LIST = "with", "of", "including", "as", "by"
_SINGULAR_VERBS = dict(are="is", were="was", have="has")
_NEW_CLAUSE = re.compile(r"(?:,?[cr]|,)(?=a?(?:pn,?)?[ns](?:pn)*a?v)")


class Change(NamedTuple):
    """Edits that belong together, at most one at a position."""

    edits: tuple[Edit, ...] = ()
    commas: tuple[tuple[int, bool], ...] = ()  # whether a comma is to stand before the word at each of these places

    @property
    def gone(self) -> list[int]:
        return [edit.at for edit in self.edits if edit.op == DELETE]

    def as_sure_as(self, confidence: float) -> "Change":
        return self._replace(edits=tuple(edit._replace(confidence=confidence) for edit in self.edits))


def deletion(places: range, comma: bool | None = None) -> Change:
    """These words go. The gap that is left is that before the first of them, so `comma` is about that one."""
    commas = () if comma is None or places.start == 1 else ((places.start, comma),)
    return Change(tuple(Edit(DELETE, at) for at in places), commas)


class Context(NamedTuple):
    """What a sentence's removals depend on in the rest of its caption."""

    is_first: bool = True
    following: Sequence[str] = ()  # the words after this sentence, as far as a pronoun may reach
    repeated: Collection[str] = ()  # the lemmas that are named more than once: to lose one mention is no loss
    aside: Collection[int] = ()  # this sentence's words that claim nothing


class Sentence:
    """Here, i, first and stop count phrases, and `at` counts words from 1."""

    def __init__(self, x: Sequence[str], pauses: Mapping[int, str], context: Context) -> None:
        self.x = x
        self.pauses = pauses
        self.context = context
        self.kinds = kinds_of(x, pauses)
        self.phrases = phrases(x, pauses)
        self.line = "".join(phrase.kind for phrase in self.phrases)
        self.unseen = unseen(x)
        self.joints = [joint.span() for joint in _NEW_CLAUSE.finditer(self.line) if self._ends_a_clause(joint)]

    def part_of(self, at: int) -> range | None:
        """The words of the noun's phrase that this word is in, without any "of" and what lies beyond it."""
        for kind, places in self.phrases:
            if kind == "n" and at in places and self.word(at) != "of":
                ofs = [place for place in places if self.word(place) == "of"]
                first = max((place + 1 for place in ofs if place < at), default=places.start)
                return range(first, min((place for place in ofs if place > at), default=places.stop))
        return None

    def names_a_thing(self, at: int) -> bool:
        """Whether it is the noun of its phrase, the first half of that noun, or its owner."""
        part = self.part_of(at)
        if not part or not is_open(self.word(at)) or at in self.unseen or self.word(at) in _NO_THINGS:
            return False
        is_half = at + 1 == part[-1] and (self.word(at), self.word(at + 1)) in PAIRS
        return at == part[-1] or is_half or stem(self.word(at)) != self.word(at)

    def without(self, at: int) -> Change | None:
        """It may be the whole sentence that goes."""
        if not self.names_a_thing(at):
            return self._without_adjective(at)
        i = next(i for i, phrase in enumerate(self.phrases) if at in phrase.places)
        change = self._without_contents(i, at) or self._without_noun(i, at)
        return change if change and not self._loses_more(i, change) else None

    # Reading the sentence

    def word(self, at: int) -> str:
        return self.x[at - 1] if 0 < at <= len(self.x) else ""

    def _words(self, i: int) -> list[str]:
        return [self.word(at) for at in self.phrases[i].places] if 0 <= i < len(self.line) else []

    def _first_word(self, i: int) -> str:
        return "".join(self._words(i)[:1])

    def _last_word(self, i: int) -> str:
        return "".join(self._words(i)[-1:])

    def _head(self, i: int) -> str:
        """Of "a vase of roses", it is "vase"."""
        return " ".join(self._words(i)).partition(" of ")[0].rpartition(" ")[2]

    def _is_unseen(self, i: int) -> bool:
        return self.phrases[i].places[-1] in self.unseen

    def _is_new(self, i: int) -> bool:
        """Whether it is a thing that the caption brings up here, and nowhere else."""
        at = self.phrases[i].places.stop - 1
        if self.line[i] != "n" or not self.names_a_thing(at) or at in self.context.aside:
            return False
        return DEFINITE.isdisjoint(self._words(i)) and lemma(self._last_word(i)) not in self.context.repeated

    def _ends_a_clause(self, joint: re.Match[str]) -> bool:
        """Not the "and" of "a man wearing glasses and a tie sings", or of "..., while a dog and a cat sit"."""
        before = self.line[: joint.start()]
        has_a_verb = "v" in before or ("g" in before and joint[0] != "c")
        return has_a_verb and not re.search(r"[r,]n$", before)

    def _clause_of(self, i: int) -> tuple[int, int]:
        first = max((end for _, end in self.joints if end <= i), default=0)
        return first, min((start for start, _ in self.joints if start > i), default=len(self.line))

    def _end_of(self, pattern: str, i: int, stop: int) -> int:
        found = re.compile(pattern).match(self.line, i, stop)
        return found.end() if found else i

    def _is_in_doubt(self, i: int) -> bool:
        """As are two nouns in a row, "to keep people away" and "for the bus to pass"."""
        after = self.phrases[i].places.stop
        is_a_verb = self._last_word(i - 1) == "to" and len(self._words(i - 1)) == 1 and is_open(self._first_word(i))
        has_a_verb = self.word(after) == "to" and is_open(self.word(after + 1))
        is_a_heading = i == 0 and self.line[1:2] == "x"
        return "nn" in self.line[max(0, i - 1) : i + 2] or is_a_verb or has_a_verb or is_a_heading

    def _loses_more(self, i: int, change: Change) -> bool:
        """Whether other things go too. One may, if it only says more of this one: "a child with a kite"."""
        gone = set(change.gone)
        lost = [
            j for j, phrase in enumerate(self.phrases) if j != i and phrase.places.start in gone and self._is_new(j)
        ]
        return len(lost) > 1 or any(j < i or re.search("[,c]", self.line[i:j]) for j in lost)

    # Parts of a noun's phrase

    def _without_adjective(self, at: int) -> Change | None:
        """Or a noun that serves as one: "a glass table"."""
        word = self.word(at)
        if self.kinds[at - 1] not in "jn" or not is_open(word) or word in _ONE_OF_SEVERAL or at in self.unseen:
            return None
        first = at
        while self.word(first - 1) in _DEGREES or (
            self.word(first - 1).endswith("ly") and self.kinds[first - 2] == "j"
        ):
            if first in self.pauses or (self.word(first - 1) in _DEGREES - {"very"} and word not in COLOURS):
                break
            first -= 1
        if self.word(at + 1) == "and" and self.kinds[at] == "j":  # a [black and] white cat
            stop = at + 2
        elif self.word(first - 1) == "and" and self.kinds[first - 2] == "j":
            first, stop = first - 1, at + 1
        else:
            stop = at + 1
            part = self.part_of(at)
            if not part or at == part[-1] or not self._reads_without(at, part):
                return None
        follows_adjective = first > 1 and self.kinds[first - 2] == "j"
        is_listed = stop in self.pauses or (first in self.pauses and follows_adjective)  # red, white and blue
        if is_listed and "and" in self.x[max(0, first - 3) : stop + 1]:
            return None
        part = self.part_of(at)
        if "x" in (self.pauses.get(first), self.pauses.get(stop)) or (part and part[-1] in self.unseen):
            return None
        return deletion(range(first, stop), stop in self.pauses if follows_adjective else None)

    def _reads_without(self, at: int, part: range) -> bool:
        """Not "a snow covered hill", "a hot dog bun", or "the man surfs" if that was read as a noun."""
        word, following, noun = self.word(at), self.word(at + 1), self.word(part[-1])
        if self.kinds[part[-1] - 1] != "n" or {(self.word(at - 1), word), (word, following)} & PAIRS:
            return False
        if is_participle(following) and self.kinds[at] == "j" and at + 1 not in self.pauses and at == part.start + 1:
            return self.kinds[at - 1] == "j" and following not in ("covered", "colored", "lined", "looking", "shaped")
        has_no_verb = "v" not in self.kinds and set(self.kinds[:at]) <= set("djnc")
        return not (self.kinds[at - 1] == "n" and has_no_verb)

    def _without_contents(self, i: int, at: int) -> Change | None:
        """ "A plate of cookies" leaves its plate."""
        places, part = self.phrases[i].places, self.part_of(at)
        if not part or part.stop != places.stop or part.start == places.start:
            return None
        if lemma(self.word(part.start - 2)) not in _CONTAINERS or self._is_in_doubt(i):
            return None
        is_listed = re.match(",?cn|,n", self.line[i + 1 :]) and is_open(self._first_word(i + 2))
        return None if is_listed else deletion(range(part.start - 1, part.stop))

    # A whole noun's phrase

    def _without_noun(self, i: int, at: int) -> Change | None:
        first, stop = self._clause_of(i)
        before = self.line[first:i]
        if self._is_in_doubt(i):
            return None
        members = self._list_around(i, first, stop)
        if len(members) > 1 and not (self._joins_more_than_nouns(members, stop) and i < members[-1]):
            return self._without_member(i, at, members, stop)
        if len(members) > 1 or self._last_word(i - 1) == "between":
            return None

        opens = re.fullmatch(r"(?:a|,|pn|po)*(sva?|nv|v)?", before)
        is_shown = opens and (opens[1] != "nv" or self._is_unseen(i - 2))  # what "the image shows"
        if opens and is_shown and (opens[1] or "v" in self.line[i:stop] or not first):  # or else the subject
            return self._without_clause(first, stop)
        if before == "p":  # on the table, a cat sits
            return self._cut(first, i + 2) if self.line[i + 1 : i + 2] == "," and not first else None

        end = self._end_of_phrase(i, before, stop)
        if end is None:
            return None
        if not before.endswith("p"):
            return self._without_verb(i, end, first, stop)
        if not re.search("[vge]p$", before):
            return self._cut(i - 1 - before.endswith(",p"), end) if re.search("[noa],?p$", before) else None
        verb = self._last_word(i - 2)
        is_placed = self.line[end:stop].startswith("pn")
        is_all_there_is = self.context.is_first and re.fullmatch("n(?:pn)*vg?p", before) and end == len(self.line)
        if _NEEDS_NO_OBJECT.match(verb) and (is_placed or is_all_there_is or not _NEEDS_A_PLACE.match(verb)):
            return self._cut(i - 1, end)
        return (
            self._cut(i - 1, end) if _OF_A_PLACE.match(verb) and is_placed else self._without_verb(i, end, first, stop)
        )

    def _end_of_phrase(self, i: int, before: str, stop: int) -> int | None:
        """Past what is said of the noun: "a dog that sleeps", "a cup next to it". None if that is unclear."""
        is_with = self._last_word(i - 1) == "with"
        after = self.line[i + 1 : stop]
        sits = _NEEDS_A_PLACE.match(self._last_word(i - 2))
        if is_with and (before.endswith(",p") or self._is_placed_by(i + 1, i - 2)):
            return self._end_of("[^,]*", i, stop)
        if after.startswith("g") and not is_with and (after.startswith("gn") or "v" not in before or sits):
            return None  # a man on a bench reading a book
        if re.search("[vge]", before):
            end = self._end_of(r",?rv[^,]*|[ge][^,c]*|a?(?:po|p$|a)", i + 1, stop)
        else:
            end = self._end_of(r"rv[^,v]*$|a?(?:[ge]?po|a$|[ge]a?$)", i + 1, stop)
        is_left_over = re.match(r"c[^vge]|[ge]" if end == i + 1 else "c", self.line[end:stop])
        return None if is_left_over or self._is_said_of_it(end) or self._first_word(end) in ("of", "to") else end

    def _is_said_of_it(self, i: int) -> bool:
        """Whether the words from here on need the noun before them: "that is thick", ", each with a hat"."""
        if self.line[i : i + 1] == ",":
            return self._first_word(i + 1) in _RELATIVES | _ONE_OF_SEVERAL | {"including", "such"}
        return self._first_word(i) in _RELATIVES | {"including", "such"}

    def _is_placed_by(self, i: int, host: int) -> bool:
        """Whether phrase i says where the noun before it is, and not where that noun's host is."""
        if self.line[i : i + 2] != "pn":
            return False
        opens = self._first_word(i + 1)
        is_owned = opens in _OWNERS or self._head(i + 1) in ("top", "side", "sides", "background", "foreground")
        return is_owned or (lemma(self._last_word(host)) in _SCENES and opens == "the")

    def _without_verb(self, i: int, end: int, first: int, stop: int) -> Change | None:
        """The noun is an object, and its verb can't do without it."""
        verb = re.search(r"(,?[cr]?)(a?(?:va?(?:g|e|ge)?|[ge])a?p?)$", self.line[first:i])
        if not verb:
            return None
        link, is_tensed = verb[1], "v" in verb[2]
        start = first + verb.start()
        if link:
            end = self._end_of(r"[^,c]*" if is_tensed or link != "," else "", end, stop)
            return self._cut(start, end + (link[0] == "," and self.line[end : end + 2] == ",v"))
        if not is_tensed:
            return self._cut(start, self._end_of(r"c(?=[ge])", end, stop))
        if self.line[end : end + 2] == "cv":  # it [holds a cup and] smiles
            return self._cut(start, end + 1) if "g" not in verb[2] and "e" not in verb[2] else None
        return self._without_clause(first, stop) if re.fullmatch(r"a?(?:p[no])?", self.line[end:stop]) else None

    def _without_clause(self, first: int, stop: int) -> Change | None:
        """With the clauses that lean on it: "the board is red and its fin is blue"."""
        following = next((end for start, end in self.joints if start == stop), stop)
        while following > stop and self._leans_back(following):
            _, stop = self._clause_of(following)
            following = next((end for start, end in self.joints if start == stop), stop)
        if first:
            return self._cut(next(start for start, end in self.joints if end == first), stop)
        if self._last_word(following - 1) in _RELATIVES and following > stop:
            return None
        return self._cut(0, following)

    def _leans_back(self, i: int) -> bool:
        first, stop = self._clause_of(i)
        is_there = self._first_word(i) == "there"
        said = [word for j in range(first, stop) for word in self._words(j)]
        return self._first_word(i) in _POINTING_BACK or (is_there and "it" in said)

    # Lists

    def _list_around(self, i: int, first: int, stop: int) -> list[int]:
        first = self._end_of(r"a?,?pn,", first, stop)  # the comma after an opening place makes no list
        for found in re.compile(r"(?:n,)*n,?cn(?:cn)*").finditer(self.line, first, stop):
            members = [j for j in range(*found.span()) if self.line[j] == "n"]
            if i in members:
                return members
        return [i]

    def _joins_more_than_nouns(self, members: list[int], stop: int) -> bool:
        """As in "a cat on a bed and a dog on the floor"."""
        first, last = members[0], members[-1]
        is_placed = self.line[:first].endswith("p") and self._last_word(first - 1) not in _OPENS_A_LIST
        is_set_off = len(members) == 2 and self.line[first + 1] == ","
        is_a_second_subject = "v" in self.line[:first] or not self.line[last + 1 : stop].startswith("v")
        return (is_placed and self.line[last + 1 : stop].startswith(tuple("pge")) and is_a_second_subject) or is_set_off

    def _without_member(self, i: int, at: int, members: list[int], stop: int) -> Change | None:
        left = [j for j in members if j != i]
        if any(self.kinds[self.phrases[j].places[-1] - 1] == "j" and self._last_word(j) != "orange" for j in left):
            return None  # a round and shiny apple
        mends = self._agreement(members, left) if len(left) > 1 or self._reads_alone(members, left[0], stop) else None
        if mends is None:
            return None
        commas = [j for j in range(members[0], members[-1]) if self.line[j] == ","] if len(left) == 2 else []
        if i == members[0]:
            change = self._cut(i, members[1], mends, commas)
            spared = self._shared_with(members[1], i, at)
            if not change or spared is None:
                return None
            return change._replace(edits=tuple(edit for edit in change.edits if edit.at not in spared))
        if i != members[-1]:
            return self._cut(members[members.index(i) - 1] + 1, i + 1, mends, commas)

        end = self._end_of("[^,]*", i, stop) if self._joins_more_than_nouns(members, stop) else i + 1
        opens_a_clause = self.line[end : end + 1] == "v" and self._first_word(i) == "the" != self._first_word(left[0])
        if opens_a_clause or self._first_word(end) in _RELATIVES or self.line[: members[0]].endswith("cn,"):
            return None
        if len(left) > 1 and self.line[left[-1] - 1] == ",":
            mends.append(
                Edit(INSERT, self.phrases[left[-1]].places[0] - 1, self._last_word(i - 1).replace("as", "and"))
            )
            commas += [left[-1] - 1] * (self.line[i - 2] != ",")  # a list keeps its way with the last comma
        return self._cut(left[-1] + 1, end, mends, commas)

    def _is_several(self, i: int) -> bool:
        return any(map(is_plural, self._words(i)))

    def _reads_alone(self, members: list[int], left: int, stop: int) -> bool:
        """Whether one member can do for two. Not in "between a cat and a wall", or "are next to each other"."""
        before = [self._last_word(members[0] - 1), *self._words(members[0])]
        after = [*self.x[self.phrases[members[-1]].places.stop - 1 :], *self.context.following]
        if _NEED_TWO.intersection(before) or "both" in after or self._first_word(left) == "other":
            return False
        if self._is_several(left) or not self._is_a_subject(members[0]):
            return True
        verb = members[-1] + 1
        is_said_of_two = (
            self._last_word(verb) == "are" and self.line[verb:].startswith("vn") and self._is_several(verb + 1)
        )
        has_two_verbs = "cv" in self.line[members[-1] : stop]
        return not (
            _OF_SEVERAL.intersection(after) or "side by side" in " ".join(after) or is_said_of_two or has_two_verbs
        )

    def _is_a_subject(self, i: int) -> bool:
        """Or what "there is", or what "the image shows"."""
        first, _ = self._clause_of(i)
        opens = re.fullmatch(r"(?:a|,|pn,|po)*(sva?|nv)?", self.line[first:i])
        return bool(opens and (opens[1] != "nv" or self._is_unseen(i - 2)))

    def _shared_with(self, following: int, i: int, at: int) -> range | None:
        """The words of a list's first member that serve the next too: "[a] knife and fork", "[a photo of] a cat"."""
        places, part = self.phrases[i].places, self.part_of(at)
        assert part
        is_bare = is_open(self._first_word(following))
        shared = range(places.start, places.start)
        if part.start > places.start:
            is_of_a_picture = part.start - 2 in self.unseen or self.word(part.start - 2) in (
                "up",
                "close-up",
                "closeup",
            )
            if not (is_of_a_picture or is_bare):
                return shared
            shared = range(places.start, part.start)
        elif part.stop < places.stop and is_bare:  # a bowl of apples and pears
            return None
        opens = self.word(part.start)
        fits = opens in DEFINITE | {"some"} or (opens in ("a", "an") and not is_plural(self._last_word(following)))
        return range(places.start, part.start + 1) if is_bare and fits else shared

    def _agreement(self, members: list[int], left: list[int]) -> list[Edit]:
        """The verb's new form, where the list is its subject."""
        is_several = self._is_several(left[0])
        is_one = len(left) == 1 and not is_several and self._is_a_subject(members[0])
        first, stop = self._clause_of(members[0])
        after = range(self.phrases[members[-1]].places.stop, self.phrases[stop - 1].places.stop)
        mends = [Edit(DELETE, at) for at in after if is_one and self.word(at) == "together"]
        if self.line[: members[0]].endswith(("sv", "sva")):
            at = self.phrases[self.line.rindex("v", 0, members[0])].places[0]
            word = "are" if is_several else "is"
            is_wrong = self.word(at - 1) == "there" and self.word(at) in {"is", "are"} - {word}
            return mends + [Edit(REPLACE, at, word)] * (is_wrong and left[0] != members[0])
        verb = re.compile(r"(?:[ge]?pn|[ge]n)*a?v").match(self.line, members[-1] + 1)
        if not verb or not is_one or "v" in self.line[first : members[0]]:
            return mends
        at = self.phrases[verb.end() - 1].places[0]
        word = self.word(at)
        if word == "can" or (word.endswith("s") and not word.endswith("ss")):
            return mends
        return [*mends, Edit(REPLACE, at, _SINGULAR_VERBS.get(word) or plural(word))]

    # The cut

    def _leaves_a_stump(self, first: int, stop: int) -> bool:
        """Such as "it is positioned", or a half of "some near the sink, and others further away"."""
        said = [" ".join(self._words(i)) for i in range(len(self.line))]
        is_elliptic = _ONE_OF_SEVERAL.intersection(said[:first][-3:]) or _THE_REST.intersection(said[stop:])
        ends_a_clause = self.line[stop : stop + 1] in ("", ",", "c", "r")
        return bool(is_elliptic) or (ends_a_clause and first > 0 and self._needs_more(first))

    def _needs_more(self, stop: int) -> bool:
        """Whether a clause can't end before this phrase."""
        before, last = self.line[:stop], self._last_word(stop - 1)
        if before.endswith("n") and last not in _NEVER_LAST:  # ..., with its tail [wagging]
            return bool(re.match(",pn[age]", self.line[stop - 3 :])) and self._first_word(stop - 1) in _OWNERS
        lacks_a_place = _OF_A_PLACE.match(last) or (_NEEDS_A_PLACE.match(last) and before.endswith("ng"))
        return last in _NEVER_LAST or bool(lacks_a_place) or (before.endswith("va") and last.endswith("ly"))

    def _cut(self, first: int, stop: int, mends: Sequence[Edit] = (), commas: Sequence[int] = ()) -> Change | None:
        """These phrases go, and so do the other `commas`."""
        places = range(self.phrases[first].places.start, self.phrases[stop - 1].places.stop)
        is_whole = len(places) == len(self.x)
        if not is_whole and ("x" in self.line[max(0, first - 1) : stop + 1] or self._leaves_a_stump(first, stop)):
            return None
        if is_whole and (self.context.is_first or _POINTING_BACK.intersection(self.context.following[:1])):
            return None
        beside = [j for j in (first - 1, stop) if self.line[j : j + 1] == "," and j not in commas]
        cut = deletion(places, bool(beside) and places.stop <= len(self.x))
        gaps = {self.phrases[j].places.start: False for j in commas} | dict(cut.commas)
        return Change((*cut.edits, *(mend for mend in mends if mend.at not in places)), tuple(gaps.items()))
