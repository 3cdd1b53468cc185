"""A new word in the form of the word that it replaces: "dogs" gives way to "cats", and "dog's" to "cat's"."""

import re
from collections.abc import Sequence

from decap.english.text import FUNCTION_WORDS, typed_words, words

_PLURALS = dict(
    pair.split(":")
    for pair in """man:men woman:women person:people child:children mouse:mice goose:geese foot:feet tooth:teeth ox:oxen
    knife:knives leaf:leaves loaf:loaves shelf:shelves bookshelf:bookshelves calf:calves half:halves wolf:wolves
    scarf:scarves wife:wives hoof:hooves potato:potatoes tomato:tomatoes mango:mangoes bus:buses cactus:cacti
    walrus:walruses octopus:octopuses lens:lenses canvas:canvases cookie:cookies brownie:brownies movie:movies
    hoodie:hoodies selfie:selfies smoothie:smoothies veggie:veggies necktie:neckties collie:collies ski:skis taxi:taxis
    kiwi:kiwis bikini:bikinis menu:menus policeman:policemen fireman:firemen fisherman:fishermen snowman:snowmen
    gentleman:gentlemen businessman:businessmen""".split()
)
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()}
_EITHER = set("sheep deer fish moose bison aircraft".split())
_UNCOUNTED = set(
    """grass water snow sand food broccoli rice bread cheese meat milk coffee luggage furniture hair fur dirt traffic
    cattle scissors glasses sunglasses goggles jeans pants shorts trousers clothes pajamas christmas gas""".split()
)
COLOURS = set(
    "red orange yellow green blue purple pink brown black white gray grey silver gold golden tan beige".split()
)
COUNTS = set("two three four five six seven eight nine ten".split())
ADJECTIVES = COLOURS | set(
    """big small large little tiny huge young old tall short long dark bright pale clear open empty full clean
    dirty colorful other various different multiple numerous single fresh modern thick thin narrow wide""".split()
)
ONE = set("a an one another each every this".split())
SEVERAL = COUNTS | set("several many few both these those".split())
_NO_NOUNS = (FUNCTION_WORDS | ADJECTIVES | ONE | SEVERAL | set("sat stood held worn made seen".split())) - {"orange"}
_NOUNS_IN_ING = re.compile(
    r"(?:build|paint|ceil|rail|draw|awn|duckl|earr|cloth|frost|topp|ic|dumpl|sett|even|morn|pudd|\w*th)ing"
)
_CONTRACTIONS = set("'s it's that's there's here's he's she's who's what's let's".split())


def stem(word: str) -> str:
    """The word without its possessive."""
    return word if word in _CONTRACTIONS else word.removesuffix("'s").removesuffix("'")


def with_apostrophes(text: str) -> list[str]:
    """The words, with the apostrophe of a plural's possessive, which is otherwise no part of a word."""
    _, gaps = typed_words(text)
    owners = {at for at, gap in enumerate(gaps) if re.match(r"['’]\s", gap)}
    return [word + "'" if at in owners and word.endswith("s") else word for at, word in enumerate(words(text), 1)]


def lemma(word: str) -> str:
    """What "dog", "dogs" and "dog's" have in common."""
    word = stem(word)
    return _singular(word) if is_plural(word) else word


def is_participle(word: str) -> bool:
    """Whether it has a verb's ending, as "running" and "parked" do, but not "ring", "bed" and "ceiling"."""
    ending = re.search(r"(?:ing|[^e]ed)$", word)
    return bool(ending and re.search("[aeiouy]", word[: ending.start()]) and not _NOUNS_IN_ING.fullmatch(word))


def agreeing(new: str, x: Sequence[str], at: int) -> str:
    """`new`, with the number and possessive of word `at` (from 1). That word may end in an apostrophe: dogs'."""
    old = x[at - 1]
    if new in FUNCTION_WORDS or new in _CONTRACTIONS or old in FUNCTION_WORDS:
        return new
    word = stem(new)
    several = _is_several(x, at)
    if several is not None and _has_number(word) and word not in _EITHER and is_plural(word) != several:
        word = plural(word) if several else _singular(word)
    if stem(old) == old or not _may_be_a_noun(word):
        return word
    return word if is_plural(word) and word.endswith("s") else word + "'s"  # retyping.py gives "cats" its apostrophe


def is_bound(x: Sequence[str], at: int) -> bool:
    """Whether English needs this word's form: it is a possessive, or a determiner or a verb gives its number."""
    has_verb = any(word in ("is", "are", "was", "were", "has", "have") for word in x[at : at + 1])
    return stem(x[at - 1]) != x[at - 1] or has_verb or _counted(x, at) is not None


def _counted(x: Sequence[str], at: int) -> bool | None:
    """Whether the word's determiner says that there are several. None if it has none that says."""
    for earlier in reversed(x[max(0, at - 4) : at - 1]):
        if earlier in ONE or earlier in SEVERAL:
            return earlier in SEVERAL
        if earlier in FUNCTION_WORDS or stem(earlier) != earlier or is_plural(earlier) or is_participle(earlier):
            break
    return None


def _is_several(x: Sequence[str], at: int) -> bool | None:
    """None where the word has no number, or one that its determiner contradicts: "a sports car", "a dog runs"."""
    word = stem(x[at - 1])
    counted = _counted(x, at)
    if word in _EITHER:
        return counted
    if not _has_number(word) or counted not in (None, is_plural(word)):
        return None
    return is_plural(word)


def _may_be_a_noun(word: str) -> bool:
    return word.replace("-", "").isalpha() and word not in _NO_NOUNS and not is_participle(word)


def _has_number(word: str) -> bool:
    return _may_be_a_noun(word) and word not in _UNCOUNTED


def is_plural(word: str) -> bool:
    if word in _SINGULARS or word in _PLURALS:
        return word in _SINGULARS
    return len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us", "is"))


def plural(word: str) -> str:
    if word in _PLURALS or word in _EITHER:
        return _PLURALS.get(word, word)
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")


def _singular(word: str) -> str:
    if word in _SINGULARS:
        return _SINGULARS[word]
    if re.search(r"..ies$", word):  # but not "ties"
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("sses", "xes", "ches", "shes")) else word[:-1]
