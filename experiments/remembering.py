"""A reader that keeps what it has found on disk. No checkpoint changes that, so each fit and score reuses it.

A photo's path stands in for its prompt, which is made only when something new is asked.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from decap.checking.passages import Passage
from decap.checking.reader import Reader, Word
from decap.images import cache

PROMPTS = 400  # kept in memory, at 6 MB each


class Remembering(Reader):
    def __init__(self, reader: Reader, cache_dir: Path) -> None:
        self.reader = reader
        self._prompt = lru_cache(PROMPTS)(lambda photo: reader.see([photo], cache_dir)[0])
        head = float(sum(weight.double().sum() for weight in reader.head.state_dict().values()))
        cache.make_folder(cache_dir)
        self.file = cache.file_for([reader.network.spec, head], cache_dir, ".findings")
        lines = self.file.read_text("ascii").split("\n")[:-1] if self.file.exists() else []
        self.found = dict(map(json.loads, lines))

    def see(self, photos: list[Any], cache_dir: Path | None) -> list[Any]:
        return photos

    def read(self, prompts: list[Any], passages: list[list[Passage]]) -> Iterator[list[dict[int, Word]]]:
        def read(prompt: Any, new: list[Passage]) -> list[Any]:
            return [list(words.items()) for words in next(self.reader.read([prompt], [new]))]

        for own in self._recalled(prompts, passages, read):
            yield [{at: Word(*word) for at, word in words} for words in own]

    def lacks(self, prompts: list[Any], things: list[list[str]]) -> list[list[float]]:
        return self._recalled(prompts, things, lambda prompt, new: self.reader.lacks([prompt], [new])[0])

    def write(self, prompt: Any) -> str:
        return self._recalled([prompt], [[("its sentence",)]], lambda prompt, new: [self.reader.write(prompt)])[0][0]

    def _recalled(self, photos: list[Path], asked: list[list[Any]], find: Callable) -> list[list[Any]]:
        """The answer to each thing that is asked of each photo. All that is new of one photo is found at once."""
        stamps = {photo: cache.photo_stamp(photo).decode() for photo in photos}
        keys = [[stamps[photo] + repr(item) for item in own] for photo, own in zip(photos, asked, strict=True)]
        new: dict[Path, dict[str, Any]] = defaultdict(dict)
        for photo, own, own_keys in zip(photos, asked, keys, strict=True):
            new[photo] |= {key: item for key, item in zip(own_keys, own, strict=True) if key not in self.found}
        for photo, items in new.items():
            if items:
                answers = list(zip(items, find(self._prompt(photo), list(items.values())), strict=True))
                self.found.update(answers)
                with self.file.open("a", encoding="ascii") as file:
                    file.write("".join(json.dumps(answer) + "\n" for answer in answers))
        return [[self.found[key] for key in own] for own in keys]
