"""The settings that we add to the paper's, which are in model.py, and the named recipes.

Each is a flag of train.py, and is stored in the checkpoint. docs/method.md explains them.
"""

from dataclasses import asdict, dataclass
from typing import Any

import model


@dataclass
class Settings(model.Settings):
    """As they stand, they add nothing. So a checkpoint from before a setting behaves as it did."""

    plausible: int = 0  # random words suit their neighbours
    told: float = 0.0  # the share of examples with their random words flagged
    timed: int = 1  # the model is told the step t
    local: int = 0  # attention favours near words; under torchrun, say --nearby
    gist: int = 0  # the photo's class token is added to each word
    blind: float = 0.0  # the share of examples without their photo
    drafts: int = 1  # starting lengths to try; the surest wins
    evidence: int = 0  # the backbone weighs each word against the photo
    regions: int = 1  # at 0, the encoder reads only the photo's first token
    borrowed: float = 0.0  # the share of unflagged examples that are a similar caption
    judged: int = 0  # validation captions to fit the judge on
    apart: int = 0  # train on each sentence of a caption by itself
    planted: float = 0.0  # the share of unflagged examples that are right, or wrong in one place

    LEAST = model.Settings.LEAST | dict(drafts=1)
    MOST = model.Settings.MOST | dict(drafts=9, plausible=1, told=1, timed=1, local=1, gist=1, blind=1, evidence=1)
    MOST |= dict(regions=1, borrowed=1, apart=1, planted=1)


# Each of our additions, at the value that leaves it out. `regions` is part of the model's shape.
PAPER: dict[str, Any] = dict(dropout=0.0, decay=0.0)
PAPER |= {name: value for name, value in asdict(Settings()).items() if not hasattr(model.Settings, name)}
del PAPER["regions"]

RECIPES: dict[str, dict[str, Any]] = {
    "paper": PAPER,  # what the seven files do by themselves
    "no-text": dict(  # our best for a backbone that has no text tower
        frequent=0, plausible=1, told=0.65, timed=0, local=1, dropout=0.5, decay=0.3, blind=0.12, drafts=3, sure=0.25
    ),
}
RECIPES["default"] = RECIPES["no-text"] | dict(  # our best. Beside `borrowed`, `plausible` gains nothing
    evidence=1, regions=0, plausible=0, borrowed=0.5, sure=0.6, drafts=5, judged=600, dropout=0.2, decay=0.1
)
RECIPES["detailed"] = RECIPES["default"] | dict(apart=1, planted=0.5, told=0.55, borrowed=0.6)  # for long captions
