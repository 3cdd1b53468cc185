"""Which word is wrong, and what belongs there."""

from dataclasses import dataclass, field
from typing import Any

from result import Doubt
from tensors import Trace

WRONG_SHARE = 0.1  # `suspicion` is a probability where this share of captions is wrong


@dataclass
class Verdict:
    trace: Trace
    suspicion: float | None = None
    doubts: list[Doubt] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    mismatch: bool = False


def verdicts(*args: Any) -> list[Verdict]:
    raise NotImplementedError
