"""What depends on the hardware: the device, the precision, and the workers that prepare batches."""

import os
import shutil

import torch

from decap.cli import InputError, warn
from decap.images.vision import has_bf16
from decap.settings import Settings

PRECISIONS = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)
WORKERS = 3  # that prepare batches while a GPU is busy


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


def own_device(asked: str | None, world: int) -> str:
    """That of this process, which is one of `world`."""
    device = best_device(asked)
    if world > 1 and device.startswith("cuda"):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    return device


def best_precision(device: str, s: Settings) -> str:
    if device.startswith("cuda"):
        return "bf16" if has_bf16(device) else "fp16"
    wide = s.width >= 256  # in a narrower model, the casts would cost what the products save
    return "bf16" if has_bf16(device) and wide else "fp32"


def workers_for(asked: int | None, batch_bytes: int, cuda: bool) -> int:
    """Workers pass batches through shared memory, and hang without a word where there is too little."""
    count = default_workers(cuda) if asked is None else asked
    need = 3 * count * batch_bytes  # two batches waiting, and one being made
    if count and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < need:
        cause = f"{count} workers need {need / 1e6:.0f} MB of shared memory (in Docker: --shm-size)"
        if asked:
            raise InputError(f"{cause}. Pass fewer --workers")
        warn(f"{cause}: going on with --workers 0, which is slower")
        return 0
    return count


def default_workers(cuda: bool) -> int:
    return WORKERS if cuda and hasattr(os, "fork") else 0


def loader_of(batches: torch.utils.data.IterableDataset, cuda: bool, workers: int) -> torch.utils.data.DataLoader:
    """Forked workers share the mapped cache. Windows can't fork, so there each gets a copy of the features."""
    context = "fork" if workers and hasattr(os, "fork") else None
    return torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=workers, pin_memory=cuda, multiprocessing_context=context
    )
