"""What a caption claims of its photo. Only that may be edited: the rest is found here, by rules of English.

A word is *held* if it must stay as it is: a name, quoted text, or a word that is *aside*. A word is aside if it claims
nothing, so that no photo can make it wrong: what is denied, supposed, asked or ordered, an address, or a credit.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from decap.english.text import (
    ADDRESS,
    COMMON_CAPITALS,
    FUNCTION_WORDS,
    NEVER_NAMES,
    WORD,
    covered,
    sentences,
    typed_words,
    words,
)


def _any_of(phrases: str) -> str:
    """A pattern for any one of these, as whole words. A comma parts them."""
    return rf"(?<![\w'-])(?:{'|'.join(phrase.strip() for phrase in phrases.split(','))})(?![\w'-])"


@dataclass(frozen=True)
class Marks:
    """Positions, from 1."""

    held: frozenset[int]
    aside: frozenset[int]  # among the held
    labels: frozenset[int]  # among those aside: addresses and credits


@lru_cache(maxsize=4096)  # screening asks first, and the sampler again
def marks(text: str) -> Marks:
    labels = covered(text, [found.span() for pattern in (ADDRESS, _CREDIT) for found in pattern.finditer(text)])
    quoted = covered(text, _quotations(text))
    unclaimed: set[int] = set()
    names: set[int] = set()
    typed, gaps = typed_words(text)
    x = words(text)
    for sentence in sentences(text):
        prose = [i + 1 for i in sentence if i + 1 not in labels]
        if not prose:
            continue
        plain = [_MASK if at in quoted else x[at - 1] for at in prose]
        before = [gaps[at - 1] for at in prose]
        if _is_request(plain, gaps[prose[-1]]):
            unclaimed.update(prose)
        line = _line(plain, before)
        unclaimed.update(prose[at - 1] for at in covered(line, _unclaimed(line)))
        names.update(prose[at - 1] for at in covered(line, [found.span() for found in _WORDING.finditer(line)]))
        names.update(prose[i] for i in _names([typed[at - 1] for at in prose], before))
    aside = labels | unclaimed
    return Marks(frozenset(aside | quoted | names), frozenset(aside), frozenset(labels))


# Credits, quoted text and names

_NO_PROSE = rf"(?!{_any_of('a, an, the, of, in, on, with, is, are')})"
_CREDIT = re.compile(
    rf"""(?imx)
    (?: ^ | (?<=[.!?,;|(\[–—-]) ) [ \t]*
    (?: (?:photo(?:graph)?y?|image|picture|pic|illustration|art(?:work)?|shot|taken|photographed|posted|uploaded)
        (?:\ taken)? \ (?:by|via|credits?:?|courtesy(?:\ of)?) \ (?!(?:an?|the)\b) [^.;|)\]\n]+
      | (?:photo(?:graph(?:er)?)?|image|picture|credits?|source|artist) : (?:[ /]+{_NO_PROSE}[\w&'’-]+){{1,4}}
        (?=[ \t]*(?:$|[.,;|)\]]))
      | (?:courtesy\ of|copyright|all\ rights\ reserved) [^.;|)\]\n]* )
    | © [^.;|)\]\n]*"""
)
_QUOTED = re.compile(
    r"""(?x)
      (?<!\w) (?!(?<=\d\ )"\ ) " [^"]+ "  # after a number, it is an inch mark
    | “ [^“”]+ ” | „ [^„“”]+ [“”] | « [^«»]+ » | ` [^`]+ `
    | (?<!\w) ['‘] (?!(?:s|n|em|\d0s)\b) \w .*? ['’] (?!\w)  # neither end is an apostrophe"""
)
_MASK = "quoted"  # stands for each quoted word, so that a sign's "no" denies nothing

# The wording of a sign, or a name, that has neither quotes nor capitals to show for it.
_SIGNS = _any_of("no parking, no smoking, no entry, no u-turns?, no trespassing, (?:do )?not enter, don't walk")
_SIGNS = rf"(?:{_SIGNS}|(?<=\ba )no \w+)"
_ENDS_WORDING = _any_of("on, in, at, near, next, beside, above, behind, with, while, is, are, and, a, an, sits, stands")
_SAYS = _any_of("says, saying, (?:that|which|sign) reads, sign reading, the words?, labell?ed, titled")
# A hedge on the whole picture is still its description. So it is weighed, though it stays as a name does.
_HEDGE = r"(?:(?<=image )|(?<=photo )|(?<=picture ))(?:appears|seems) to [^,;]+"
_WORDING = re.compile(
    rf"{_HEDGE}|{_SIGNS}|{_SAYS}(?: [;,])?(?: (?!{_ENDS_WORDING})[^ ,;]+)+|{_any_of('named, called')} [^ ,;]+"
)


def _quotations(text: str) -> Iterator[tuple[int, int]]:
    for found in _QUOTED.finditer(text):
        if WORD.search(text[: found.start()] + " " + text[found.end() :]):  # or else the quotes only wrap the caption
            yield found.span()


def _names(typed: list[str], before: list[str]) -> list[int]:
    """The indices of a sentence's words whose capitals are their own, and not those of its style."""
    x = [word.lower() for word in typed]
    if len(typed) > 1 and "".join(typed).isupper():
        return []
    is_title = not any(word.islower() and word not in FUNCTION_WORDS for word in typed)
    has_grammar = x[0] in NEVER_NAMES or any(word in ("a", "an") or word.istitle() for word in _small(typed[1:]))
    if is_title and has_grammar:  # "Dog on a Couch", but not "Statue of Liberty"
        return []

    found = []
    for i, word in enumerate(typed):
        opens = i == 0 or re.search(r"[:\n•*|]", before[i])
        if not opens and word != x[i] and x[i] not in COMMON_CAPITALS and x[i] not in FUNCTION_WORDS:
            found.append(i)
    opens_a_name = 1 in found and before[1].isspace() and x[0] not in NEVER_NAMES and x[0] not in FUNCTION_WORDS
    return [0, *found] if opens_a_name and typed[0] != x[0] else found


def _small(typed: list[str]) -> list[str]:
    return [word for word in typed if word.lower() in FUNCTION_WORDS]


# What is denied or supposed. The patterns read a sentence as a line: "a cat , not a dog ; it sits".

_DENIES = _any_of(
    r"""no, not, \w+n't, cannot, never, neither, nor, none, nobody, nothing, nowhere, without, lacks?, lacking, absent,
    missing, absence of, devoid of, free of, instead of, rather than, unlike, empty of, zero, w o"""
)
_SUPPOSES = _any_of(
    r"""might, may, could, would, should, must, maybe, perhaps, possibly, probably, likely, presumably, potentially,
    apparently, seemingly, (?:appears?|seems?|appearing|seeming) (?:to|that|like), if, whether, either, as though,
    (?:looks?|looking|shaped|dressed) like, resembl\w+, reminiscent of, suggest\w*, indicating, implying, hinting"""
)
_ONLY_LOOKS_SO = _any_of(
    r"""not (?:only|just|far|to mention), no (?:\d\w*|doubt|\w+ than), nothing but, none other, either (?:side|end)s?,
    (?<=of )nowhere, (?<=in )may, ^no(?= \W)"""
)
_CUE = re.compile(rf"(?!{_ONLY_LOOKS_SO}|{_SIGNS}|{_HEDGE})(?:{_DENIES}|{_SUPPOSES})")

_DETERMINER = _any_of("an?, the, its, his, her, their, two, some")
_VERB = _any_of("is, are, was, were, has, have, sits?, stands?, lies?, lays?, rests?, looks?, walks?, runs?, sleeps?")
_PLACE = _any_of("on, in, at, near, next, beside, behind, under, by, with")
_CLAUSE_BREAK = re.compile(
    rf"[,;]|{_any_of('but, while, whereas, although, though, yet, because')}"
    rf"|\band(?= {_any_of('there, it, he, she, they')}| {_VERB}| {_DETERMINER}(?: \w+){{1,2}} {_VERB})"
)
_REST_OF_A_LIST = re.compile(  # no dogs[, cats, or birds]
    rf"(?:, (?!{_any_of('but, just, only')})(?:(?!{_VERB}|{_PLACE})[^ ,;]+ ){{1,3}})+?(?:, )?(?:or|nor|and)\b"
    r"|, (?:or|nor)\b"
)
_PHRASE_BREAK = re.compile(rf"(?<!\bor )(?<!\band )(?:{_VERB}|{_PLACE}|\b\w{{2,}}ing(?= {_DETERMINER}| {_PLACE}))")
_NEXT_VERB = re.compile(rf"(?<=\w ){_any_of('sits, stands, lies, rests, walks, runs, sleeps')}")
# With one of these, it is the subject itself that is denied or supposed: a dog is not visible.
_PRESENCE = re.compile(
    _any_of(
        r"""visible, present, seen, shown, pictured, depicted, included, found, appear(?! to), exist, here, there,
        nearby, hiding, hidden, absent, (?:(?<=is )|(?<=are ))missing(?! \w), nowhere,
        (?:in|of|from|outside) (?:th(?:e|is) )?(?:image|picture|photo|scene|frame|shot|view|sight)"""
    )
)
_LEAD_IN = re.compile(  # what is left hanging without the rest: a cat [that is] not asleep
    _any_of(
        """there, there's, it, it's, he, she, they, that, which, who, what, is, are, was, were, has, have, do, does,
        can, with, and, but, as, also, most"""
    )
    + r" \Z"
)


def _line(plain: list[str], before: list[str]) -> str:
    line = plain[0]
    for word, gap in zip(plain[1:], before[1:], strict=True):
        if re.search(r"[;:()\[\]\n–—]|\s-", gap):
            line += " ;"
        elif "," in gap:
            line += " ,"
        line += " " + word
    return line


def _unclaimed(line: str) -> Iterator[tuple[int, int]]:
    """From each cue to the end of its clause. Where it qualifies a noun, only to the end of its phrase."""
    for cue in _CUE.finditer(line):
        last = _clause_end(line, cue.end())
        first = cue.start()
        while lead_in := _LEAD_IN.search(line, 0, first):
            first = lead_in.start()
        lead = line[first : cue.start()].split()

        if cue[0] in ("without", "missing", "lacking") or lead[-1:] == ["with"]:  # a dog [with no collar] on a couch
            second_word = line.find(" ", cue.end() + 1)
            pause = _PHRASE_BREAK.search(line, second_word, last) if second_word > 0 else None
            last = pause.start() if pause else last
        if lead[:1] in (["that"], ["which"], ["who"]):  # a cat [that is not a dog] sits
            verb = _NEXT_VERB.search(line, cue.end(), last)
            last = verb.start() if verb else last
        is_main_verb = not lead or lead[0] in ("is", "are", "was", "were", "do", "does", "can")
        if is_main_verb and cue[0] not in ("no", "without") and _PRESENCE.search(line, cue.start(), last):
            first = max((pause.end() for pause in _CLAUSE_BREAK.finditer(line, 0, first)), default=0)
        yield first, last


def _clause_end(line: str, position: int) -> int:
    while pause := _CLAUSE_BREAK.search(line, position):
        listed = _REST_OF_A_LIST.match(line, pause.start())
        if listed:
            position = listed.end()
        elif pause[0] == "," and len(line[position : pause.start()].split()) == 0:  # perhaps, a dog
            position = pause.end()
        else:
            return pause.start()
    return len(line)


# Questions and instructions

_AUXILIARY = _any_of("is, are, was, were, do, does, did, can, could, would, will, should")
_QUESTION = re.compile(
    rf"{_AUXILIARY} {_any_of('there, you, this, that, it, these, they, the')}|how (?:many|much)\b"
    rf"|(?:what|which)(?: \w+)? {_AUXILIARY}|(?:where|who|why|how) {_AUXILIARY}|what's\b"
)
_ALWAYS_ORDERS = _any_of(
    """please, replace, remove, add, delete, erase, insert, describe, generate, create, convert, transform, identify,
    explain, imagine, rewrite, translate, make(?! up| shift), (?:change|swap)(?! of), let's, get rid, zoom (?:in|out),
    turn .* into"""
)
_MAY_BE_NOUNS = _any_of(
    """turn, put, place, give, show, tell, draw, paint, colou?r, crop, edit, move, switch, set, fill, cover, blur, flip,
    rotate, write, list, name, count, find, locate, detect, provide, answer, caption, take, keep, let, have, open,
    close, use, render, enhance, brighten, darken, highlight, hide"""
)
_OBJECT = _any_of("an?, the, this, these, it, its, his, her, their, them, him, me, us, all, every, each, some")
_INSTRUCTION = re.compile(
    rf"(?:(?:now|then|also|just|edit|instruction|task) )?(?:{_ALWAYS_ORDERS}|{_MAY_BE_NOUNS} {_OBJECT})"
)
_ASKS_TO_DESCRIBE = re.compile(
    r"descri[bp]|caption|summar|alt.text|(?:tell me|elaborate|write) (?:about|on) th|(?:explanation|account) of"
    r"|interpretation of|narrative|(?:explain|analy[sz]e) th(?:e|is) (?:visual|image|photo|picture|scene)"
    r"|what(?:'s| is| do you see| can you see)(?: happening| going on| shown| depicted)?"
    r"(?: in)? (?:th(?:e|is) (?:image|photo|picture|scene)|this|here)\W*$|what do you see\W*$"
)
_ASKS_FOR_MORE = re.compile(  # than what is there
    _any_of("missing, absent, (?:is|are)(?: not|n't), (?:could|might|would)(?! you), imagine, funny, story, poem")
)


def _is_request(plain: list[str], gap_after: str) -> bool:
    opening = " ".join(plain)
    if re.search("[?？]", gap_after) and plain[-1] != _MASK:
        return True
    return bool(_QUESTION.match(opening) or _INSTRUCTION.match(opening))


def asks_to_describe(prompt: str) -> bool:
    """Whether a chat's answer to this prompt is a caption. So it is where nothing was asked."""
    asked = re.sub(r"<[^<>]*>", " ", prompt).strip().lower().replace("’", "'")  # less markers, such as <image>
    return not words(asked) or bool(_ASKS_TO_DESCRIBE.search(asked) and not _ASKS_FOR_MORE.search(asked))


# Words that no photo can show

_PICTURES = set("image images picture photo photograph shot scene view".split())
_UNSEEN = _PICTURES | set(
    """background foreground backdrop distance middle center centre side sides edge corner frame area setting
    surroundings environment atmosphere ambiance ambience mood feel feeling sense vibe moment experience overall
    appearance composition perspective focus presence detail details variety various addition additionally
    features featuring shows showing showcases showcasing depicts depicting displays captures capturing appears seems
    visible seen located positioned situated placed nearby creating creates adding adds giving gives making providing
    peaceful serene calm tranquil cozy inviting pleasant lively charming beautiful unique interesting
    enjoying""".split()
)


def unseen(x: Sequence[str]) -> set[int]:
    """The positions of the words that speak of the picture or its mood, and not of a thing in it."""
    found = set()
    for at, word in enumerate(x, 1):
        is_a_thing = word in _PICTURES and at > 1 and x[at - 2] in ("a", "an") and "of" not in x[at : at + 1]
        if word in _UNSEEN and not is_a_thing:
            found.add(at)
    return found
