"""The weights that no checkpoint holds: those of the second look, and of a mismatch by SigLIP's cosines.

Each step is a weighted sum of named clues. `python -m experiments.fit_blend` fits them all.
"""

import json
from functools import cache
from typing import Any

from decap.cli import ROOT

Clues = dict[str, float]  # or a weight for each
Blend = dict[str, Clues]  # by step


@cache
def stored() -> dict[str, Any]:
    """The weights of the "cosines", a Blend for use "with a judge", and one for the reader "alone"."""
    return json.loads((ROOT / "assets" / "blend.json").read_bytes())


def weighed(weights: Clues, clues: Clues) -> float:
    return sum(weights[name] * value for name, value in clues.items() if name in weights)
