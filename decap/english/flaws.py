"""What keeps a draft from reading as English (ours, not the paper's). Words that are written at once can clash."""

import re
from collections import Counter
from collections.abc import Sequence

from decap.english.forms import COUNTS, is_plural, plural
from decap.english.phrases import kinds_of, nouns

_PATTERNS = {  # over a sentence of words, each with its letter of phrases.py before it: "d:a n:cat "
    "ends too soon": r"(?:[cr]:\S+|:(?:a|an|the|his|their|its|is|are|of|with|to|at|in|on|for|from|next|near)) $",
    "an article without a noun": r"d:(?:a|an|the|his|their|its) (?:[cprvo]:|d:(?:a|an|the) )",
    "an adjective without a noun": r":(?:a|an) (?:j:\S+ )*j:(?!orange)\S+ (?:[cprv]:|$)",
    "small words that clash": r"c:\S+ [cr]:|:(?:of|with|in|at) (?:c:\S+|p:(?:of|with|in|at|on)) |^c:",
    "a word twice in a row": r":(\S+) \w:\1 ",
    "speaks of the picture": r":the n:(?:image|scene) ",
}
_ONE_THING = re.compile(r"(?=:(?:a|an) (?:[jn]:\S+ )*n:(\S+) (?!n:))")
_SEVERAL_THINGS = re.compile(rf"(?=:(?:{'|'.join(sorted(COUNTS))}|several|many) (?:[jn]:\S+ )*n:(\S+) (?!n:))")


def flaws(x: Sequence[str]) -> Counter[str]:
    """How many of each kind a sentence has."""
    line = "".join(f"{kind}:{word} " for kind, word in zip(kinds_of(x, {}), x, strict=True))
    found = Counter({name: len(re.findall(pattern, line)) for name, pattern in _PATTERNS.items()})
    found["a wrong number"] = sum(map(is_plural, _ONE_THING.findall(line)))
    found["a wrong number"] += sum(not is_plural(noun) and noun != "sheep" for noun in _SEVERAL_THINGS.findall(line))

    named = [x[at - 1] for at in set(nouns(x, {}).values())]
    things = Counter(word if is_plural(word) else plural(word) for word in named)
    found["names a thing twice"] = things.total() - len(things)
    return +found
