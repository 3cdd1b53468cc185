"""Taking a member out of a list of nouns, and mending the list's commas, its "and" and its verb."""

import re

from decap.english.forms import is_plural, plural
from decap.english.phrases import is_open
from decap.english.sentence import DEFINITE, RELATIVES, Change, Sentence
from noise import DELETE, INSERT, REPLACE, Edit

_OPENS_A_LIST = "with", "of", "including", "as", "by"
_NEED_TWO = set("between both either combination mix mixture blend contrast pair interplay juxtaposition".split())
_OF_SEVERAL = set("each both all they them their themselves another other respectively".split())
_CLOSE_UPS = "up", "close-up", "closeup"
_SINGULAR_VERBS = dict(are="is", were="was", have="has")


def list_around(s: Sentence, i: int) -> list[int]:
    """The members of this noun's list, or the noun alone."""
    first, stop = s.clause_of(i)
    first = s.end_of(r"a?,?pn,", first, stop)  # the comma after an opening place makes no list
    for found in re.compile(r"(?:n,)*n,?cn(?:cn)*").finditer(s.line, first, stop):
        members = [j for j in range(*found.span()) if s.line[j] == "n"]
        if i in members:
            return members
    return [i]


def without_member(s: Sentence, members: list[int], i: int, at: int) -> Change | None:
    left = [j for j in members if j != i]
    if any(s.kind(s.phrases[j].places[-1]) == "j" and s.last_word(j) != "orange" for j in left):
        return None  # a round and shiny apple
    if len(left) == 1 and not _reads_alone(s, members, left[0]):
        return None
    mends = _agreement(s, members, left)
    commas = [j for j in range(members[0], members[-1]) if s.line[j] == ","] if len(left) == 2 else []
    if i == members[-1]:
        return _without_the_last(s, members, mends, commas)
    if _joins_more_than_nouns(s, members):
        return None
    if i != members[0]:
        return s.cut(members[members.index(i) - 1] + 1, i + 1, mends, commas)

    change = s.cut(i, members[1], mends, commas)
    shared = _shared(s, i, members[1], at)
    if change is None or shared is None:
        return None
    return change._replace(edits=tuple(edit for edit in change.edits if edit.at not in shared))


def _without_the_last(s: Sentence, members: list[int], mends: list[Edit], commas: list[int]) -> Change | None:
    """Its "and" moves to the member before it."""
    *_, previous, i = members
    end = s.end_of("[^,]*", i, s.clause_of(i)[1]) if _joins_more_than_nouns(s, members) else i + 1
    opens_a_clause = s.line[end : end + 1] == "v" and s.first_word(i) == "the" and s.first_word(members[0]) != "the"
    follows_a_list = s.line[: members[0]].endswith("cn,")
    if opens_a_clause or follows_a_list or s.first_word(end) in RELATIVES:
        return None
    if len(members) > 2 and s.line[previous - 1] == ",":
        conjunction = "or" if s.last_word(i - 1) == "or" else "and"
        mends = [*mends, Edit(INSERT, s.phrases[previous].places[0] - 1, conjunction)]
        if s.line[i - 2] != ",":  # a list keeps its way with the last comma
            commas = [*commas, previous - 1]
    return s.cut(previous + 1, end, mends, commas)


def _joins_more_than_nouns(s: Sentence, members: list[int]) -> bool:
    """As in "a cat on a bed and a dog on the floor"."""
    first, last = members[0], members[-1]
    is_placed = s.line[:first].endswith("p") and s.last_word(first - 1) not in _OPENS_A_LIST
    is_set_off = len(members) == 2 and s.line[first + 1] == ","
    return is_set_off or (is_placed and s.line[last + 1 :].startswith(("p", "g", "e")))


def _is_several(s: Sentence, i: int) -> bool:
    return any(map(is_plural, s.words(i)))


def _reads_alone(s: Sentence, members: list[int], left: int) -> bool:
    """Whether one member can do for two. Not in "between a cat and a wall", or "are next to each other"."""
    verb = members[-1] + 1
    before = [s.last_word(members[0] - 1), *s.words(members[0])]
    after = [*s.x[s.phrases[members[-1]].places[-1] :], *s.context.following]
    if _NEED_TWO.intersection(before) or "both" in after or s.first_word(left) == "other":
        return False
    if _is_several(s, left) or not s.is_a_subject(members[0]):
        return True
    if _OF_SEVERAL.intersection(after) or "side by side" in " ".join(after):
        return False
    are_friends = s.last_word(verb) == "are" and s.line[verb:].startswith("vn") and _is_several(s, verb + 1)
    has_two_verbs = "cv" in s.line[verb : s.clause_of(left)[1]]
    return not (are_friends or has_two_verbs)


def _shared(s: Sentence, i: int, following: int, at: int) -> range | None:
    """The first member's words that serve the next too: "[a] knife and fork", "[a photo of] a dog and a cat"."""
    places, part = s.phrases[i].places, s.part_of(at)
    assert part
    is_bare = is_open(s.first_word(following))
    if not is_bare:
        is_of_a_picture = part.start - 2 in s.unseen or s.word(part.start - 2) in _CLOSE_UPS
        return range(places.start, part.start if is_of_a_picture else places.start)
    if part.stop < places.stop:  # a bowl of apples and pears
        return None
    opens = s.word(part.start)
    fits = opens in DEFINITE or opens == "some" or (opens in ("a", "an") and not is_plural(s.last_word(following)))
    return range(places.start, part.start + 1 if fits else part.start)


def _agreement(s: Sentence, members: list[int], left: list[int]) -> list[Edit]:
    """Where the list is a subject: its verb's new form, and no "together" for one."""
    first, stop = s.clause_of(members[0])
    before = s.line[first : members[0]]
    is_one = len(left) == 1 and not _is_several(s, left[0]) and s.is_a_subject(members[0])
    after = range(s.phrases[members[-1]].places.stop, s.phrases[stop - 1].places.stop)
    mends = [Edit(DELETE, at) for at in after if is_one and s.word(at) == "together"]

    verb = s.end_of(r"(?:[ge]?pn|[ge]n)*a?v", members[-1] + 1, len(s.line)) - 1
    if "v" in before:  # "there is" goes by the first member
        at = s.phrases[first + before.rindex("v")].places[0]
        old, new = ("is", "are") if _is_several(s, left[0]) else ("are", "is")
        if (s.word(at - 1), s.word(at)) == ("there", old) and left[0] != members[0]:
            mends.append(Edit(REPLACE, at, new))
    elif is_one and s.line[verb] == "v":
        at, word = s.phrases[verb].places[0], s.first_word(verb)
        if word in _SINGULAR_VERBS or (is_open(word) and word != "can" and not is_plural(word)):
            mends.append(Edit(REPLACE, at, _SINGULAR_VERBS.get(word) or plural(word)))
    return mends
