"""What checkpoints and runs of earlier releases lack."""

from typing import Any

# What a checkpoint from before a setting behaved as, where that isn't the setting's default.
BEFORE_IT_EXISTED: dict[str, Any] = dict(sure=0.25, frequent=0)


def migrate_run(state: dict[str, Any], seed: int, device: str) -> None:
    """Give the state of a run that version 0.1 began what it needs to go on."""
    if "dropout_seed" not in state:
        state["dropout_seed"] = seed << 40
        if device == "cpu":
            state["precision"] = "fp32"
