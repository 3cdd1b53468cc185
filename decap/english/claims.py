"""What a caption claims of its photo. Only that may be edited: the rest is found here, by rules of English.

A word is *held* if it must stay as it is: a name, quoted text, or a word that is *aside*. A word is aside if it claims
nothing, so that no photo can make it wrong: what is denied, supposed, asked or ordered, an address, or a credit.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from data import WORD
from decap.english.forms import is_participle, is_plural, stem
from decap.english.phrases import is_open, kinds_of
from decap.english.text import (
    ADDRESS,
    COMMON_CAPITALS,
    FUNCTION_WORDS,
    MARKUP,
    NEVER_NAMES,
    covered,
    prose,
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
    labels: frozenset[int]  # among those aside: addresses, credits, a chat model's refusals, and markup
    markup: frozenset[int]
    quoted: frozenset[int]  # among the held


@lru_cache(maxsize=4096)  # screening asks first, and the sampler again
def marks(text: str) -> Marks:
    plain, places = prose(text)
    markup = frozenset(covered(text, [found.span() for found in MARKUP.finditer(text)]))
    held, aside, labels, quoted = (frozenset(places[at - 1] for at in found) for found in _marks(plain))
    return Marks(held | markup | _said_of_triggers(text), aside | markup, labels | markup, markup, quoted)


def _said_of_triggers(text: str) -> set[int]:
    """Such as "asleep" in "a photo of <bear> asleep". A model that reads the rest would put the missing noun there."""
    found = [tag for tag in _TRIGGER.finditer(text) if kinds_of(["it", tag["next"]], {})[1] in "vgea"]
    return covered(text, [tag.span("next") for tag in found if tag["next"] not in FUNCTION_WORDS])


def _marks(text: str) -> tuple[set[int], set[int], set[int], set[int]]:
    """The held words, those aside, the labels and the quoted words, of a text without markup."""
    labels = covered(text, [found.span() for pattern in (ADDRESS, _CREDIT) for found in pattern.finditer(text)])
    quoted = covered(text, _quotations(text))
    unclaimed: set[int] = set()
    names: set[int] = set()
    openers = []
    typed, gaps = typed_words(text)
    x = words(text)
    for sentence in sentences(text):
        read = [i + 1 for i in sentence if i + 1 not in labels]
        if not read:
            continue
        plain = [_MASK if at in quoted else x[at - 1] for at in read]
        before = [gaps[at - 1] for at in read]
        line = _line(plain, before)
        if _REFUSAL.match(line) and _REFUSAL.match(_AFTER_BUT.sub("", line)):
            labels.update(read)
        if _is_request(plain, gaps[read[-1]]):
            unclaimed.update(read)
        elif _opens_with_a_name(line, typed[read[0] - 1]):
            names.add(read[0])
        elif _opens_with_an_order(line):
            unclaimed.update(read)
        unclaimed.update(read[at - 1] for at in covered(line, _unclaimed(line)))
        names.update(read[at - 1] for at in covered(line, [found.span() for found in _WORDING.finditer(line)]))
        names.update(read[i] for i in _names([typed[at - 1] for at in read], before))
        openers.append(read[0])

    spelled = {stem(typed[at - 1]) for at in names if typed[at - 1].istitle() and x[at - 1] not in FUNCTION_WORDS}
    names.update(at for at in openers if stem(typed[at - 1]) in spelled)  # My cat is Bear. Bear sleeps.
    aside = labels | unclaimed
    return aside | quoted | names, aside, labels, quoted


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
    | (?<!\w) ['‘] (?!(?:s|n|em|\d0s)\b) \w .{0,400}? ['’] (?!\w)  # neither end is an apostrophe"""
)
_INTRODUCES = re.compile(
    r" (?:is|was) (?:an?|the|my|our) | , (?:my|our|(?:an?|the) [^,;]+ ,) | the \w+ (?:is|has|\w{3,}s)\b"
)
_TRIGGER = re.compile(r"(?<!\S)[<\[{][\w:.-]+[>\]}] (?P<next>[a-z]+)")
_MASK = "quoted"  # stands for each quoted word, so that a sign's "no" denies nothing

# The wording of a sign, or a name, that has neither quotes nor capitals to show for it.
_SIGNS = _any_of("no parking, no smoking, no entry, no u-turns?, no trespassing, (?:do )?not enter, don't walk")
_SIGNS = rf"(?:{_SIGNS}|(?<=\ba )no \w+)"
_ENDS_WORDING = _any_of("on, in, at, near, next, beside, above, behind, with, while, is, are, and, a, an, sits, stands")
_SAYS = _any_of("says, saying, (?:that|which|sign) reads, sign reading, the words?, labell?ed, titled")
# A hedge on the whole picture is still its description. So it is weighed, though it stays as a name does.
_HEDGE = r"(?:(?<=image )|(?<=photo )|(?<=picture ))(?:appears|seems) to [^,;]+"
_WORDING = re.compile(
    rf"{_HEDGE}|{_SIGNS}|{_SAYS}(?: [;,])?(?: (?!{_ENDS_WORDING})[^ ,;]+)+"
    rf"|{_any_of('named, called, nicknamed, name is')} [^ ,;]+"
)


def _quotations(text: str) -> Iterator[tuple[int, int]]:
    first = WORD.search(text)
    for found in _QUOTED.finditer(text):
        wraps_the_caption = first and found.start() <= first.start() and not WORD.search(text, found.end())
        if not wraps_the_caption:
            yield found.span()


def _opens_with_a_name(line: str, typed: str) -> bool:
    """Its capital says nothing there. But a noun would have an article: "Bear is a cat", "Bear, my cat, sleeps"."""
    x = line.split()[:2]
    name = stem(x[0])
    if kinds_of([name], {}) != ["n"] or "'" in name or name in NEVER_NAMES or name in _UNSEEN or is_plural(name):
        return False
    has_a_verb = kinds_of(x, {})[1:] == ["v"] and x[1].endswith("s")
    return bool(_INTRODUCES.match(line, len(name))) or (typed[0].isupper() and (has_a_verb or name != x[0]))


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


def denies(line: str) -> bool:
    return bool(re.search(_DENIES, line))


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
    turn .* into, (?:substitute|exchange|switch|trade) .* (?:for|with), recolou?r, replacing, removing"""
)
_OBJECT = _any_of("an?, the, this, these, it, its, his, her, their, them, him, me, us, all, every, each, some")
_THEN = "(?:(?:now|then|also|just|next|first|edit|instruction|task) (?:[,;] )?)?"
_INSTRUCTION = re.compile(
    rf"{_THEN}(?:{_ALWAYS_ORDERS}|(?:have|open|clean|clear|empty) {_OBJECT}|(?:i|we)(?: want| need|'d like| would like)"
    rf"|(?:take|cut|switch|trade|put|paint|blur|leave|wipe) (?:out|away|off|in|over) {_OBJECT})"
)
_WORD_AND_OBJECT = re.compile(rf"{_THEN}([a-z-]{{3,}}) {_OBJECT}")
_NO_ORDERS = set("such quite half maybe perhaps once image shown taken".split())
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


def _opens_with_an_order(line: str) -> bool:
    """No noun stands right before "a" or "the". So any plain word there is a verb, and this needs no list of them."""
    found = _WORD_AND_OBJECT.match(line)
    if not found or found[1] in NEVER_NAMES or found[1] in _NO_ORDERS:
        return False
    return is_open(found[1]) and not (is_plural(found[1]) or is_participle(found[1]) or found[1].endswith("ly"))


def asks_to_describe(prompt: str) -> bool:
    """Whether a chat's answer to this prompt is a caption. So it is where nothing was asked."""
    asked = re.sub(r"<[^<>]*>", " ", prompt).strip().lower().replace("’", "'")  # less markers, such as <image>
    return not words(asked) or bool(_ASKS_TO_DESCRIBE.search(asked) and not _ASKS_FOR_MORE.search(asked))


# What a chat model says instead of a caption, or around one

_AFTER_BUT = re.compile(r".*\b(?<!sorry )(?<!sorry , )(?:but|however)(?: ,)? ")  # ..., but it is a cat
_REFUSAL = re.compile(
    r"""(?x) (?:(?:unfortunately|however|but|sorry|apologies|my\ apologies)\ (?:[,;]\ )?)*
    (?: (?:i'm|i\ am|we're|we\ are)\ (?:\w+\ )?(?:sorry|afraid|unable|not\ able|not\ allowed|an?\ (?:ai|text|large))
      | (?:i|we)\ (?:\w+ly\ |still\ )?(?:can't|cannot|can\ not|couldn't|could\ not|won't|will\ not|apologi[sz]e)
        (?!\ (?:believe|wait|stop|resist|get|stand|imagine|help\ but))
      | (?:i|we)\ (?:don't|do\ not)\ (?:have\ (?:the|access|enough)|feel\ comfortable|know\ who
          |see\ (?:an|any|the)\ (?:image|photo|picture|attach))
      | as\ an?\ (?:ai|artificial|text|(?:large\ )?language) | (?:sorry|apologies)$
      | (?:unable|failed|not\ able|cannot|can't|could\ not|couldn't)\ (?:to\ )?
        (?:describe|caption|process|load|generate|read|open|view|see|analy[sz]e|provide|help|assist|identify|display)\b
      | (?:(?:it\ (?:seems|appears|looks)\ (?:like\ |that\ )?)?(?:there\ is|there's)\ )?
        no\ (?:image|photo|picture)(?:$|\ (?:was|is|has|attached|provided|to\ describe))
      | (?:it\ (?:seems|appears|looks)\ (?:like\ |that\ )?)?you\ (?:forgot|haven't|have\ not|didn't|did\ not)
      | (?:th(?:e|is|at)\ |your\ )?(?:image|photo|picture|request|content|file)\ (?:you\ \w+\ )?
        (?:violates|goes\ against|failed\ to|(?:cannot|can't|could\ not|couldn't)\ be|did(?:\ not|n't)\ (?:load|come)
          |(?:is|was|has\ been)\ (?:blocked|removed|filtered|flagged|unavailable|no\ longer|not\ available))
      | (?:please|(?:could|can)\ you(?:\ please)?)\ (?:try|upload|re-upload|provide|share|attach|send)
      | (?:let\ me\ know|feel\ free|is\ there\ anything\ else|if\ you(?:'d|\ (?:can|could|have|\w+\ (?:it|the|an?))))\b
      | (?:an\ )?error(?:\ occurred|\ \d|\ ;|\ code|\ \w+ing\b) | rate\ limit | lorem\ ipsum )"""
)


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
