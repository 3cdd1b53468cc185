"""What depends on the hardware: the precision, and the workers that prepare batches."""

import os
import shutil

from data import has_bf16
from decap.cli import InputError, warn
from decap.settings import Settings
from train import WORKERS


def best_precision(device: str, s: Settings) -> str:
    if device.startswith("cuda"):
        return "bf16" if has_bf16(device) else "fp16"
    wide = s.width >= 256  # in a narrower model, the casts would cost what the products save
    return "bf16" if has_bf16(device) and wide else "fp32"


def workers_for(asked: int | None, batch_bytes: int, cuda: bool) -> int:
    """Workers pass batches through shared memory, and hang without a word where there is too little."""
    count = (WORKERS if cuda and hasattr(os, "fork") else 0) if asked is None else asked
    need = 3 * count * batch_bytes  # two batches waiting, and one being made
    if count and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < need:
        cause = f"{count} workers need {need / 1e6:.0f} MB of shared memory (in Docker: --shm-size)"
        if asked:
            raise InputError(f"{cause}. Pass fewer --workers")
        warn(f"{cause}: going on with --workers 0, which is slower")
        return 0
    return count
