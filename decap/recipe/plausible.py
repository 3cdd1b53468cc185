"""Random words that suit their neighbours (ours, not the paper's). Real mistakes read well."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from noise import Draw


def sample_of(captions: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """At most some 100,000 of them, which is plenty to draw words from."""
    return captions[:: len(captions) // 100_000 + 1]


def plausible_words(captions: Sequence[Sequence[str]]) -> Draw:
    """Draws words as the captions use them beside the same neighbours."""
    seen: dict[tuple, list[str]] = defaultdict(list)
    for caption in sample_of(captions):
        edged = ["", *caption, ""]
        for left, word, right in zip(edged, edged[1:], edged[2:], strict=False):
            for context in (left, right), (left,), ():
                seen[context].append(word)
    return partial(_draw_beside, seen)


def _draw_beside(seen: dict[tuple, list[str]], left: str, right: str, rng: random.Random) -> str:
    context = rng.choice([(left, right), (left, right), (left, right), (left,), ()])
    return rng.choice(seen.get(context) or seen.get((left,)) or seen[()])
