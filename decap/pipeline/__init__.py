"""DECap in a pipeline: many photos in memory, a batch of columns, shards, and Ray. See docs/pipelines.md.

rows.py runs the rows, whatever they come from. checker.py is for a library's batches, and command.py for shards.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decap.pipeline.checker import Checker

__all__ = ["Checker"]


def __getattr__(name: str) -> Any:
    if name != "Checker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from decap.pipeline.checker import Checker

    return Checker
