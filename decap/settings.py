"""Every setting, declared once, and the named recipes and sizes.

Each setting is a flag of train.py, and is stored in the checkpoint.
"""

from dataclasses import dataclass, field
from typing import Any

from decap.cli import InputError


def setting(default: Any, text: str, least: float = 0, most: float = float("inf")) -> Any:
    return field(default=default, metadata={"help": text, "range": (least, most)})


@dataclass
class Settings:
    layers: int = setting(3, "Transformer blocks", 1)
    width: int = setting(256, "hidden size, a multiple of 64", 64)
    mlp: int = setting(512, "inner size of a block's MLP", 1)
    T: int = setting(10, "noising steps", 1, 1000)
    alpha: float = setting(0.8, "REPLACE's share of the noise", 0.01)
    beta: float = setting(0.1, "DELETE's share")
    gamma: float = setting(0.1, "INSERT's share")
    epochs: int = setting(30, "passes over the captions", 1)
    batch_size: int = setting(64, "captions a step, over all processes", 1)
    lr: float = setting(2e-3, "Adam's peak learning rate")
    warmup: int = setting(100, "steps to reach it", 1)
    min_count: int = setting(1, "rarer words are unknown", 1)
    seed: int = setting(0, "of the weights, the order and the noise", 0, 2**63 - 1)
    length: int = setting(10, "random words that writing starts from", 1, 100)
    # What we add to the paper. The recipe `paper` turns them off; docs/method.md explains each.
    paced: int = setting(1, "1: apply the surest edits first; 0: all at once", 0, 1)
    plausible: int = setting(1, "1: random words suit their neighbours", 0, 1)
    told: float = setting(0.65, "share of examples with their random words flagged", 0, 1)
    timed: int = setting(0, "1: the model is told the step t", 0, 1)
    local: int = setting(1, "1: attention favours near words; under torchrun, say --nearby", 0, 1)
    gist: int = setting(0, "1: the photo's class token is added to each word", 0, 1)
    dropout: float = setting(0.5, "on the photo's features", 0, 0.9)
    decay: float = setting(0.3, "Adam's weight decay")
    blind: float = setting(0.12, "share of examples without their photo", 0, 1)
    repeat: float = setting(3.0, "penalty on writing a word again")
    drafts: int = setting(3, "starting lengths to try; the surest wins", 1, 9)
    evidence: int = setting(0, "1: the backbone weighs each word against the photo", 0, 1)
    regions: int = setting(1, "0: the encoder reads only the photo's first token", 0, 1)
    borrowed: float = setting(0.0, "share of unflagged examples that are a similar caption", 0, 1)
    sure: float = setting(0.25, "an edit this confident need not wait its turn", 0, 1)
    judged: int = setting(0, "validation captions to fit the judge on", 0)
    apart: int = setting(0, "1: train on each sentence of a caption by itself", 0, 1)
    planted: float = setting(0.0, "share of unflagged examples that are right, or wrong in one place", 0, 1)

    def __post_init__(self) -> None:
        for name, declared in self.__dataclass_fields__.items():
            least, most = declared.metadata["range"]
            if not least <= getattr(self, name) <= most:
                raise InputError(f"--{name.replace('_', '-')} must be from {least} to {most}")
        if self.width % 64:
            raise InputError("--width must be a multiple of 64")


# A run's settings are its recipe's, then its size's, then its data set's, and last its flags.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": dict(  # nothing is added to the paper's text
        paced=0,
        plausible=0,
        told=0,
        timed=1,
        local=0,
        gist=0,
        dropout=0,
        decay=0,
        blind=0,
        repeat=0,
        drafts=1,
        evidence=0,
        borrowed=0,
        judged=0,
        apart=0,
        planted=0,
    ),
    "no-text": dict(),  # the values above: our best for a backbone that has no text tower
    "default": dict(  # our best. Beside `borrowed`, `plausible` gains nothing
        evidence=1, regions=0, plausible=0, borrowed=0.5, sure=0.6, drafts=5, judged=600, dropout=0.2, decay=0.1
    ),
}
RECIPES["detailed"] = RECIPES["default"] | dict(apart=1, planted=0.5, told=0.55, borrowed=0.6)  # for long captions
PAPER = RECIPES["paper"]
SIZES: dict[str, dict[str, Any]] = {
    "tiny": dict(layers=2, width=128, mlp=256, lr=3e-3),
    "small": dict(),
    # The paper gives the depth, the learning rate and the epochs. Width, batch size and warm-up are ours.
    "base": dict(layers=12, lr=1e-4, epochs=50, width=768, mlp=3072, batch_size=256, warmup=1000, dropout=0.1),
}
DATASETS: dict[str, dict[str, Any]] = {  # each data set's defaults
    "coco_ee": dict(size="base"),
    "flickr30k_ee": dict(size="base", T=6),
    "coco": dict(size="base"),
    "flickr30k": dict(size="base"),
    "flickr8k": dict(size="small", min_count=3, batch_size=128),
    "shapes": dict(size="tiny", epochs=14, dropout=0.0),
}
