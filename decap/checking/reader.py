"""The reader: Edit-FC on the word states of a frozen vision-language model.

It says KEEP, REPLACE or DELETE of any English word. vlm.py has the network. experiments/fit_reader.py fits the head.
Shapes: N words, L of the network's layers, D its width.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decap.checking import vlm
from decap.checking.passages import Passage, Span
from decap.cli import ROOT, InputError
from decap.images.cache import Lookup
from noise import DELETE, KEEP, REPLACE

HEAD = ROOT / "assets" / "reader.pt"
OPS = KEEP, REPLACE, DELETE
LAYERS = 12, 16, 20, 24  # of 32. The last ones only prepare the next token


class Head(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(inputs))
        self.spread = nn.Buffer(torch.ones(inputs))
        self.up = nn.Linear(inputs, hidden)
        self.down = nn.Linear(hidden, len(OPS))

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.up((x - self.mean) / self.spread)))

    @classmethod
    def load(cls, path: Path) -> "Head":
        weights = torch.load(path, weights_only=True)
        head = cls(*reversed(weights["up.weight"].shape))
        head.load_state_dict(weights)
        return head.eval()


class Word(NamedTuple):
    """What the reader makes of one word."""

    wrong: float  # the log-odds
    added: float  # if it is wrong, the chance that nothing belongs in its place
    log_chance: float  # of the word and the punctuation after it, by the language model
    guesses: list[str]  # words that it would have written there
    denied: float | None = None  # if it was asked whether the photo shows this thing: the log-odds of "No"


def _tokens(reading: vlm.Reading, span: Span) -> tuple[int, int, int]:
    """A word's first and last tokens, and the last of what follows it."""
    ends = reading.ends
    return bisect_right(ends, span.first), bisect_left(ends, span.end), bisect_left(ends, span.next_end)


def inputs_of(reading: vlm.Reading, span: Span) -> Tensor:
    """The head's input for a word: its states and those of the next word, and how likely each was."""
    first, last, following = _tokens(reading, span)
    states = reading.states[[last, following]]  # (2, L, D)
    chances = reading.chances
    before = chances[max(first - 1, 0)]
    own = torch.cat([chances[first : last + 1, :1].sum(0), chances[first]])
    after = torch.cat([chances[last + 1 : following + 1, :1].sum(0), chances[min(last + 1, following), 1:]])
    return torch.cat([F.rms_norm(states, states.shape[-1:]).flatten(), before, own, after])


class Reader:
    def __init__(self, network: vlm.Vlm, head: Head, layers: Sequence[int] = LAYERS) -> None:
        self.network = network
        self.head = head
        self.layers = layers
        self._tokens: dict[Path | None, Lookup] = {}  # by the cache's folder

    @classmethod
    def load(cls, device: str) -> "Reader":
        return cls(vlm.load(device), Head.load(HEAD))

    def see(self, photos: list[Any], cache_dir: Path | None) -> list[vlm.Prompt]:
        """A prompt for each photo, in any form that `photos.source_of` gives. Rows that share a photo share it."""
        if cache_dir not in self._tokens:
            self._tokens[cache_dir] = Lookup(self.network, cache_dir)
        tokens, problems = self._tokens[cache_dir].of(list(dict.fromkeys(photos)))
        if problems:
            raise InputError(next(iter(problems.values())))
        prompts = dict(zip(tokens, self.network.prompts(list(tokens.values())), strict=True))
        return [prompts[photo] for photo in photos]

    def read(self, prompts: list[vlm.Prompt], passages: list[list[Passage]]) -> Iterator[list[dict[int, Word]]]:
        """For each prompt, each word of each of its passages."""
        texts = [[passage.text for passage in own] for own in passages]
        for own, readings in zip(passages, self.network.read(prompts, texts, self.layers), strict=True):
            yield [self._words(passage, reading) for passage, reading in zip(own, readings, strict=True)]

    def lacks(self, prompts: list[vlm.Prompt], things: list[list[str]]) -> list[list[float]]:
        return self.network.lacks(prompts, things)

    def write(self, prompt: vlm.Prompt) -> str:
        return self.network.write(prompt)

    @torch.no_grad()
    def _words(self, passage: Passage, reading: vlm.Reading) -> dict[int, Word]:
        logits = self.head(torch.stack([inputs_of(reading, span) for span in passage.spans.values()]))  # (N, 3)
        wrong = (logits[:, 1:].logsumexp(1) - logits[:, 0]).tolist()
        added = logits[:, 1:].softmax(1)[:, 1].tolist()
        found = {}
        for i, (at, span) in enumerate(passage.spans.items()):
            first, last, following = _tokens(reading, span)
            end = last if passage.text[span.end :].startswith(" ") else following
            log_chance = float(reading.chances[first : end + 1, 0].sum())
            found[at] = Word(wrong[i], added[i], log_chance, self.network.words(reading.guesses[first]))
        return found
