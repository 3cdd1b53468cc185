"""Word evidence (ours, not the paper's): how well each word suits a photo, in a space that photos and text share.

The backbone's text tower embeds each word of the vocabulary once, before training. The model keeps those vectors, so
writing a caption needs no text tower. Shapes: B photos, V visual tokens, C channels, W words in the vocabulary.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import SPECIALS

Embed = Callable[[Sequence[str]], Tensor]  # texts -> their unit vectors (texts, C)
SCALE = 10  # brings the cosines, which are small, to about the size of a logit


def prompt(word: str) -> str:
    return f"a photo of {word}"


class Evidence(nn.Module):
    """Photos and texts lie in two narrow cones. With each cone's centre taken away, what is left is their meaning."""

    def __init__(self, words: int, tokens: int, channels: int) -> None:
        super().__init__()
        self.photo_centre = nn.Buffer(torch.zeros(tokens, channels))
        self.text_centre = nn.Buffer(torch.zeros(channels))
        self.codes = nn.Buffer(torch.zeros(words, channels, dtype=torch.int8))  # a byte a number keeps the file small
        self.vectors = nn.Buffer(torch.zeros(words, channels), persistent=False)  # the same, as unit vectors
        self.register_load_state_dict_post_hook(Evidence._decode)

    def _decode(self, *_: object) -> None:
        self.vectors.copy_(F.normalize(self.codes.float(), dim=-1))

    def fit(self, words: list[str], photos: Tensor, embed: Embed, earlier: "Evidence | None" = None) -> None:
        """Embed the vocabulary, and find the centres. An earlier model's centres and words are kept as they are."""
        first = len(earlier.codes) if earlier else len(SPECIALS)
        self.photo_centre.copy_(F.normalize(photos.float(), dim=-1).mean(0))
        if earlier:
            kept = len(self.photo_centre) if earlier.photo_centre.shape == self.photo_centre.shape else 1  # a new grid
            self.photo_centre[:kept] = earlier.photo_centre[:kept]
            self.text_centre.copy_(earlier.text_centre)
            self.codes[:first] = earlier.codes
        if words[first:]:
            texts = embed([prompt(word) for word in words[first:]])
            if not earlier:
                self.text_centre.copy_(texts.mean(0))
            largest_is_one = F.normalize(self.centred_texts(texts), p=float("inf"), dim=-1)
            self.codes[first:] = (127 * largest_is_one).round()
        self._decode()

    @torch.no_grad()
    def start_embeddings(self, table: Tensor) -> None:
        """Start the model's word embeddings (W, D) from the vectors' main axes, so that like words start alike."""
        _, axes = torch.linalg.eigh(self.vectors.T @ self.vectors)
        main = self.vectors @ axes.flip(1)[:, : table.shape[1]]
        main = main * table.std() / main.std()
        table[len(SPECIALS) :, : main.shape[1]] = main[len(SPECIALS) :]

    @torch.no_grad()
    def start_new_words(self, table: Tensor, old: int) -> None:
        """In fine-tuning: each word after the first `old` starts as the mean of the old ones nearest in meaning."""
        nearest = (self.vectors[old:] @ self.vectors[:old].T).topk(4).indices
        table[old:] = table[nearest].mean(1)

    def centred_texts(self, texts: Tensor) -> Tensor:
        return F.normalize(texts.to(self.text_centre.device) - self.text_centre, dim=-1)

    def centred_photos(self, features: Tensor) -> Tensor:
        """Unit vectors (B, V, C), of all the tokens or the first few. A blank photo, which is all zeros, stays so."""
        size = features.norm(dim=-1, keepdim=True)
        return F.normalize(features - size * self.photo_centre[: features.shape[1]], dim=-1)

    def forward(self, centred: Tensor) -> Tensor:
        """The evidence (..., W) for every word, from centred photos (..., C)."""
        return F.linear(SCALE * centred, self.vectors)

    def of(self, centred: Tensor, ids: Tensor) -> Tensor:
        """The evidence (B, L, 1) for just the words `ids` (B, L), from centred photos (B, C)."""
        return SCALE * self.vectors[ids] @ centred[:, :, None]
