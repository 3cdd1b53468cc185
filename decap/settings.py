"""The named recipes: the settings of model.py in which each differs from the paper. docs/method.md explains them."""

from typing import Any

RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "no-text": dict(  # what `ours` becomes on a backbone that has no text tower
        frequent=0, plausible=1, told=0.65, timed=0, local=1, dropout=0.5, decay=0.3, blind=0.12, sure=0.25
    ),
}
RECIPES["ours"] = RECIPES["no-text"] | dict(  # beside `borrowed`, `plausible` gains nothing
    evidence=1, regions=0, plausible=0, told=0.55, borrowed=0.75, planted=0.35, spare=0.7, slips=0.25, bold=4
)
RECIPES["ours"] |= dict(sure=0.6, judged=600, dropout=0.1, decay=0.1, blind=0.08)
RECIPES["detailed"] = RECIPES["ours"] | dict(apart=1, planted=0.5, borrowed=0.6)  # for long captions
