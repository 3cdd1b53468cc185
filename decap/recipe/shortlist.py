"""The model as the sampling loop gets it: quicker, as what is the same in every step is worked out once.

Language-FC costs as much as the encoder, yet few of its words have any chance beside a given photo. So each photo may
get a shortlist: the words that the model most expects of it before any is written.
Shapes: P photos, N positions, W words in the vocabulary, U of them on any photo's list, D the width.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import PAD, RANDOM, SPECIALS, START, Vocabulary
from decap.recipe.decoding import Decoding
from decap.recipe.network import OurDECap
from sample import Draft


class Shortlisted(OurDECap):
    """The model, for these photos. It shares the weights, but its vocabulary and Language-FC may have only U words."""

    def __init__(self, model: OurDECap, photos: Tensor, xs: Sequence[Draft], options: Decoding) -> None:
        vars(self).update(vars(model), _modules=dict(model._modules), _buffers=dict(model._buffers))
        self.encode_whole = _as_one_graph(model) if options.compiled else model.encode
        self.of_photos = model.word_evidence(photos)  # (P, W)
        self.words: Tensor | None = None  # (U): each one's id in the whole vocabulary
        if 0 < options.shortlist < len(model.vocabulary.words):
            self._narrow(model, _listed(model, photos, self.of_photos, options.shortlist), xs)

    def _narrow(self, model: OurDECap, listed: Tensor, xs: Sequence[Draft]) -> None:
        needed = listed.any(0)
        needed[model.ids_of([x.visible() for x in xs])] = True  # to be read, if not to be written
        self.words = words = needed.nonzero()[:, 0]
        self.vocabulary = Vocabulary({model.vocabulary.words[i]: 1 for i in words[len(SPECIALS) :].tolist()})
        self.content = nn.Buffer(model.content[words], persistent=False)
        self.language_fc = nn.Linear(1, 1, device="meta")
        self.language_fc.weight = nn.Parameter(model.language_fc.weight[words], requires_grad=False)
        self.language_fc.bias = nn.Parameter(model.language_fc.bias[words], requires_grad=False)
        self.of_photos = self.of_photos.expand_as(listed)[:, words]
        self.barred = ~listed[:, words]  # the words that only other photos have, so that no caption depends on them

    def encode(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        return self.encode_whole(photos, ids if self.words is None else self.words[ids], t)

    def word_evidence(self, photos: Tensor) -> Tensor:
        return self.of_photos

    def word_logits(self, h: Tensor, photos: Tensor, owners: Tensor) -> Tensor:
        logits = super().word_logits(h, photos, owners)
        return logits if self.words is None else logits.masked_fill_(self.barred[owners], -math.inf)


def _listed(model: OurDECap, photos: Tensor, evidence: Tensor, size: int) -> Tensor:
    """(P, W): the words with the best chances at any place of a caption whose words are all flagged.

    Word counts would be cheaper, but they don't show what a fine-tuned model has come to prefer.
    """
    ids = torch.full((len(photos), 1 + model.settings.length), RANDOM, device=photos.device)
    ids[:, 0] = START
    h = model.encode(photos, ids, torch.full_like(ids[:, 0], model.settings.T))[:, 1:]
    promise = model.logits_given(h, evidence[:, None]).float().softmax(-1).amax(1)
    promise[:, : len(SPECIALS)] = math.inf
    return promise >= promise.topk(size).values[:, -1:]


def _as_one_graph(model: OurDECap) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """`encode`, compiled. Captions are padded to a few lengths; past torch's limit of graphs, it runs uncompiled."""

    def encode(photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        return _compiled()(model, photos, F.pad(ids, (0, -ids.shape[1] % 16), value=PAD), t)[:, : ids.shape[1]]

    return encode


@functools.cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(OurDECap.encode, mode="reduce-overhead")
