"""The network (paper, section 3.3): a Transformer encoder with Edit-FC and Language-FC.

Its settings come before it, and the checkpoint after it. What is marked "ours" is off in the paper's recipe.

Shapes: B captions, L positions ([START] and the words), W words in the vocabulary, D the width, H heads;
V visual tokens of C channels.
"""

import io
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import GLUE, MAX_WORDS, PAD, SPECIALS, START, InputError, Vocabulary, atomic, door, needs_package
from noise import OPS, Noise

# The settings


@dataclass
class Settings(Noise):
    """With T, α, β and γ from noise.py. Each is a flag of train.py, and is stored in the checkpoint."""

    layers: int = 3
    width: int = 256
    mlp: int = 512  # the inner size of a block's MLP
    dropout: float = 0.0  # on the photo's features
    epochs: int = 30
    batch_size: int = 64  # over all processes
    lr: float = 2e-3  # at its peak
    warmup: int = 100  # steps to reach it
    decay: float = 0.0  # Adam's weight decay
    min_count: int = 1  # rarer words are unknown
    seed: int = 0  # of the weights, the order and the noise
    length: int = 10  # the random words that writing starts from
    # Without these three the model writes "a train train train". Each has its reason where it is used, and 0 is off.
    frequent: int = 1  # draw random words as often as the captions use them: noise.random_words
    paced: int = 1  # apply the surest edits first: sample.surest_first
    repeat: float = 3.0  # the penalty on writing a word again: sample.penalise_repeats
    sure: float = 1.0  # with `paced`, an edit that is more confident than this need not wait

    # Ours, which the bundled model has. docs/method.md says why.
    told: float = 0.0  # masking: the share of examples whose random words are shown as <random>
    blind: float = 0.0  # condition dropout: the share of examples without their photo
    local: int = 0  # attention favours near words
    timed: int = 1  # the time embedding
    regions: int = 1  # at 0, only the token for the whole photo is read
    evidence: int = 0  # each word's likeness to the photo is an input, and a term of its logit
    bold: float = 0.0  # editing keeps fewer words, the more wrong the given caption looks: sample.edit
    # These are trained with by decap/ alone: see decap/recipe/.
    plausible: int = 0  # random words suit their neighbours
    borrowed: float = 0.0  # the share of unmasked examples that are a similar caption
    planted: float = 0.0  # the share of unmasked examples that are right, or wrong in one place
    spare: float = 0.0  # the share of masked examples that have masks to delete
    slips: float = 0.0  # the share of masked examples that also have a wrong word
    apart: int = 0  # each sentence of a caption is an example
    judged: int = 0  # validation captions to fit the careful edit's judge on

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least, most = LEAST.get(name, 0), MOST.get(name, math.inf)
            if isinstance(value, int | float) and not least <= value <= most:
                raise InputError(f"--{name.replace('_', '-')} must be from {least} to {most}")
        if self.width % 64:
            raise InputError("--width must be a multiple of 64")

    @property
    def heads(self) -> int:
        return max(4, self.width // 64)


LEAST = dict(T=1, alpha=0.01, layers=1, width=64, mlp=1, epochs=1, batch_size=1, warmup=1, min_count=1, length=1)
MOST = dict(T=1000, dropout=0.9, seed=2**63 - 1, length=MAX_WORDS)
MOST |= dict.fromkeys("frequent paced sure told blind local timed regions evidence".split(), 1)
MOST |= dict.fromkeys("plausible borrowed planted spare slips apart".split(), 1)

# A run's settings are those above, then its size's, then its data set's, and last its flags.
SIZES: dict[str, dict[str, Any]] = {
    "tiny": dict(layers=2, width=128, mlp=256, lr=3e-3),
    "small": dict(layers=3, width=256, mlp=512),
    # The paper gives the depth, the learning rate and the epochs. Width, batch size and warm-up are ours.
    "base": dict(layers=12, width=768, mlp=3072, lr=1e-4, epochs=50, batch_size=256, warmup=1000),
}
DATASETS: dict[str, dict[str, Any]] = {
    "coco_ee": dict(size="base"),
    "flickr30k_ee": dict(size="base", T=6),
    "coco": dict(size="base"),
    "flickr30k": dict(size="base"),
    "flickr8k": dict(size="small", min_count=3, batch_size=128),
    "shapes": dict(size="tiny", epochs=14, sure=0.25),  # a picture has one right caption, so few edits need wait
    "scenes": dict(size="tiny", epochs=6, batch_size=32, lr=2e-3),
}


# The network


def sinusoid(n: Tensor, width: int) -> Tensor:
    """The usual encoding (..., width) of positions, or of steps."""
    exponents = torch.arange(0, width, 2, device=n.device)
    frequencies = torch.exp(exponents * (-math.log(10_000) / width))
    angles = n[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], -1)


class Block(nn.Module):
    """Self-attention and co-attention in one softmax: each word attends to the photo and to all the words."""

    def __init__(self, s: Settings) -> None:
        super().__init__()
        self.heads = s.heads
        self.norm1 = nn.LayerNorm(s.width)
        self.norm2 = nn.LayerNorm(s.width)
        self.qkv = nn.Linear(s.width, 3 * s.width, bias=False)
        self.out = nn.Linear(s.width, s.width, bias=False)
        self.up = nn.Linear(s.width, s.mlp, bias=False)
        self.down = nn.Linear(s.mlp, s.width, bias=False)

    def forward(self, x: Tensor, photo_k: Tensor, photo_v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).chunk(3, -1)  # (B, L, D)
        k = torch.cat([photo_k, k], 1)  # (B, V + L, D)
        v = torch.cat([photo_v, v], 1)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (q, k, v))  # (B, H, ..., D/H)
        if q.is_mps:  # its attention is reported to go wrong on short queries that aren't contiguous
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        y = F.scaled_dot_product_attention(q, k, v, bias)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm2(x)).relu_())


class Evidence(nn.Module):
    """Ours: how well each word suits a photo, by a frozen table of the backbone's embeddings of the words.

    It lets the model choose a word that training seldom saw. decap/recipe/evidence.py fills the tables.
    """

    SCALE = 10  # brings the cosines, which are small, to about the size of a logit

    def __init__(self, words: int, tokens: int, channels: int) -> None:
        super().__init__()
        self.photo_centre = nn.Buffer(torch.zeros(tokens, channels))
        self.text_centre = nn.Buffer(torch.zeros(channels))
        self.codes = nn.Buffer(torch.zeros(words, channels, dtype=torch.int8))  # a byte a number keeps the file small
        self.vectors = nn.Buffer(torch.zeros(words, channels), persistent=False)  # the same, as unit vectors
        self.register_load_state_dict_post_hook(Evidence.decode)

    def decode(self, *_: object) -> None:
        self.vectors.copy_(F.normalize(self.codes.float(), dim=-1))

    def centred(self, features: Tensor) -> Tensor:
        """All photos lie in a narrow cone. Without its centre, what is left is their meaning. Zeros stay zeros."""
        size = features.norm(dim=-1, keepdim=True)
        return F.normalize(features - size * self.photo_centre[: features.shape[1]], dim=-1)

    def forward(self, centred: Tensor) -> Tensor:
        return F.linear(self.SCALE * centred, self.vectors)  # (..., W)


class DECap(nn.Module):
    def __init__(self, s: Settings, vocabulary: Vocabulary, backbone: dict[str, Any]) -> None:
        super().__init__()  # Adam's saved state goes by position, so new layers go last
        self.settings = s
        self.vocabulary = vocabulary
        self.backbone = backbone  # what the features come from
        self.judge: dict[str, Tensor] | None = None  # decap/'s, for the careful edit
        tokens, channels = backbone["shape"]

        self.visual = nn.Sequential(
            nn.LayerNorm(channels, elementwise_affine=False),
            nn.Dropout(s.dropout),
            nn.Linear(channels, s.width),
            nn.ReLU(),
        )
        self.visual_position = nn.Parameter(0.1 * torch.randn(tokens if s.regions else 1, s.width))
        self.visual_norm = nn.LayerNorm(s.width)
        self.visual_kv = nn.Linear(s.width, 2 * s.layers * s.width, bias=False)
        self.segment = nn.Parameter(torch.zeros(s.width))  # the words'; the photo's is part of visual_position
        self.blocks = nn.ModuleList(Block(s) for _ in range(s.layers))
        self.norm = nn.LayerNorm(s.width)
        self.edit_fc = nn.Linear(s.width, len(OPS))
        self.language_fc = nn.Linear(s.width, len(vocabulary.words))  # its weights are the word embeddings too
        self.evidence = Evidence(len(vocabulary.words), tokens, channels) if s.evidence else None
        if self.evidence:
            self.evidence_in = nn.Linear(1, s.width, bias=False)
            self.evidence_out = nn.Linear(s.width, 1)  # how much it counts in choosing a new word

        counts = torch.tensor([1] * len(SPECIALS) + list(vocabulary.counts.values()))
        self.log_frequency = nn.Buffer((counts / counts.sum()).log(), persistent=False)
        self.language_fc.bias.data.copy_(self.log_frequency)  # so that it starts out knowing which words are common
        self.content = nn.Buffer(torch.tensor([word not in GLUE for word in vocabulary.words]), persistent=False)

    def see(self, features: Tensor) -> Tensor:
        """A row for each photo, from its features (B, V, C): every block's keys and values, then any word evidence.

        The paper updates the visual tokens in each block. Ours stay as they are, so that they serve all the steps.
        """
        features = features[:, : len(self.visual_position)].float()
        if self.evidence:
            features = self.evidence.centred(features)
        tokens = self.visual_norm(self.visual(features) + self.visual_position)  # (B, V, D)
        photos = self.visual_kv(tokens).flatten(1)
        return torch.cat([photos, self.evidence(features[:, 0])], 1) if self.evidence else photos

    def word_evidence(self, photos: Tensor) -> Tensor:
        """The end of those rows: (B, W), or (B, 0) without evidence."""
        return photos[:, len(self.visual_position) * self.visual_kv.out_features :]

    def embed(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """The word tokens (B, L, D): the sum of the word's embedding, its position, its segment and the step t."""
        width = self.settings.width
        positions = torch.arange(ids.shape[1], device=ids.device)
        x = F.embedding(ids, self.language_fc.weight) * width**0.5
        x = x + (sinusoid(positions, width) + self.segment)
        if self.settings.timed:
            x = x + sinusoid(t, width).flip(-1)[:, None]  # flipped, or step 3 at word 5 would equal step 5 at word 3
        if self.evidence:
            x = x + self.evidence_in(self.word_evidence(photos).gather(1, ids)[..., None])
        return x

    def attention_bias(self, ids: Tensor) -> Tensor:
        """(B, H or 1, L or 1, V + L), which hides the padding."""
        bias = torch.where(ids == PAD, -math.inf, 0.0)[:, None, None]
        if self.settings.local:  # ours: heads look left and right in turn, ever further
            at = torch.arange(ids.shape[1], device=ids.device)
            head = torch.arange(self.settings.heads, device=ids.device)[:, None, None]
            favourite = at[:, None] - 1 + 2 * (head % 2)  # (H, L, 1): the word before, or the word after
            bias = bias - 0.2 ** (head // 2) * (at - favourite).abs()
        return F.pad(bias, (len(self.visual_position), 0))

    def encode(self, photos: Tensor, ids: Tensor, t: Tensor) -> Tensor:
        """Hidden states (B, L, D) of the word ids (B, L) at the steps t (B), beside the photos that `see` gave."""
        photos = photos.expand(len(ids), -1)  # one photo may serve all the captions
        x = self.embed(photos, ids, t)
        bias = self.attention_bias(ids)
        shape = len(self.visual_position), 2 * len(self.blocks), self.settings.width
        kv = photos[:, : math.prod(shape)].unflatten(1, shape).unbind(2)  # each is (B, V, D)
        for i, block in enumerate(self.blocks):
            x = block(x, kv[2 * i], kv[2 * i + 1], bias)
        return self.norm(x)

    def word_logits(self, h: Tensor, evidence: Tensor) -> Tensor:
        """Language-FC: (..., W) from hidden states (..., D), and the `word_evidence` of each one's photo."""
        logits = self.language_fc(h)
        return torch.addcmul(logits, self.evidence_out(h), evidence) if self.evidence else logits

    def forward(self, features: Tensor, ids: Tensor, t: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Figure 3: Edit-FC's logits at all B·L positions, and Language-FC's at those of them that are `asked`."""
        photos = self.see(features)
        h = self.encode(photos, ids, t).flatten(0, 1)  # (B·L, D)
        evidence = self.word_evidence(photos).index_select(0, asked // ids.shape[1])
        return self.edit_fc(h), self.word_logits(h.index_select(0, asked), evidence)

    def ids_of(self, captions: list[list[str]]) -> Tensor:
        """(B, L): [START], then the words."""
        return padded([[START, *self.vocabulary.encode(x)] for x in captions], PAD).to(self.segment.device)


def padded(rows: list[list[int]], filler: int) -> Tensor:
    """(B, L), from rows of any lengths."""
    longest = max(map(len, rows))
    filled = [row + [filler] * (longest - len(row)) for row in rows]
    return torch.from_numpy(np.array(filled, np.int64))


# The checkpoint

FORMAT = 5


def save_checkpoint(path: Path, model: DECap, **training: Any) -> None:
    state = dict(format=FORMAT, settings=asdict(model.settings), vocabulary=model.vocabulary.counts)
    state.update(backbone=model.backbone, weights=model.state_dict(), judge=model.judge, training=training)
    buffer = io.BytesIO()  # so that a full disk is an OSError, which torch.save would disguise
    torch.save(state, buffer)
    with atomic(path) as part:
        part.write_bytes(buffer.getbuffer())


@door("decap.migrations.checkpoints")
def load_checkpoint(path: str | Path) -> tuple[DECap, dict[str, Any]]:
    """The model, on the CPU, and what training stored with it."""
    state = read_checkpoint(path)
    if "gist" in state["settings"]:
        needs_package(f"{path}, whose network is that of release 0.1,")
    return restored(DECap, Settings, state, path), state["training"]


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            if state["format"] < 5:
                _upgrade(state)
        except Exception as error:  # a damaged file can raise nearly anything
            raise InputError(f"{path}: damaged, or not a DECap checkpoint ({type(error).__name__})") from error
    if state["format"] > FORMAT:
        raise InputError(f"{path}: checkpoint format {state['format']} needs a newer DECap")
    return state


def restored(network: type[DECap], settings: type[Settings], state: dict[str, Any], path: str | Path) -> DECap:
    try:
        model = network(settings(**state["settings"]), Vocabulary(state["vocabulary"]), state["backbone"])
        model.load_state_dict(state["weights"])
    except (KeyError, TypeError, RuntimeError) as error:  # it names the setting, or the weights
        raise InputError(f"{path}: doesn't fit this model.py. {' '.join(str(error).split())}") from error
    model.judge = state.get("judge")
    return model.eval()


def _upgrade(state: dict[str, Any]) -> None:
    """Formats 1 to 4 lack some settings, and have D more rows in visual_kv, which only the setting `gist` used."""
    s = state["settings"] = dict(frequent=0, sure=0.25) | state["settings"]
    s.pop("drafts", None)
    if s.get("gist"):
        return
    s.pop("gist", None)
    state["weights"]["visual_kv.weight"] = state["weights"]["visual_kv.weight"][: -s["width"]]
    if "optimizer" in state["training"]:
        moments = state["training"]["optimizer"]["state"][2]  # Adam's state goes by position
        for name in "exp_avg", "exp_avg_sq":
            moments[name] = moments[name][: -s["width"]]


def best_device(device: str | None = None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda":  # asked without opening it: under torchrun, each process may open only its own
            assert (chosen.index or 0) < torch.cuda.device_count()
        else:
            torch.zeros(1, device=chosen)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device}: there is none here") from error
    return device
