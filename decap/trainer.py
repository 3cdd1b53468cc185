"""One training step: the loss (paper, section 3.4) and the update, in any precision and over several processes."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from decap.images.vision import has_bf16
from decap.settings import Settings
from model import DECap

PRECISIONS = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)


def losses(op_logits: Tensor, word_logits: Tensor, ops: Tensor, words: Tensor) -> Tensor:
    """Equation 7: L_Edit and L_Language, each summed over the captions.

    Every position has an operation as its target. Only those whose target is INSERT or REPLACE have a word.
    """
    edit_loss = F.cross_entropy(op_logits.float(), ops, reduction="sum")
    language_loss = F.cross_entropy(word_logits.float(), words, reduction="sum")
    return torch.stack([edit_loss, language_loss])


def learning_rate(s: Settings, step: int, total: int) -> float:
    """Up in a straight line, then down in one."""
    warmup = min(s.warmup, total // 10 + 1)
    rising = step / warmup
    falling = (total - step + 1) / (total - warmup + 1)
    return s.lr * min(rising, falling)


def best_precision(device: str, s: Settings) -> str:
    if device.startswith("cuda"):
        return "bf16" if has_bf16(device) else "fp16"
    wide = s.width >= 256  # in a narrower model, the casts would cost what the products save
    return "bf16" if has_bf16(device) and wide else "fp32"


class Trainer:
    """The model with its optimizer, its precision, and its twins in the other processes."""

    def __init__(self, model: DECap, device: str, compiled: bool = False, precision: str | None = None) -> None:
        self.model = model.to(device)
        self.device = device
        self.net: Any = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
        self.forward = torch.compile(self.net, dynamic=True) if compiled else self.net

        matrices = [p for p in model.parameters() if p.ndim > 1]
        others = [p for p in model.parameters() if p.ndim <= 1]
        groups = [dict(params=matrices, weight_decay=model.settings.decay), dict(params=others, weight_decay=0.0)]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

        kind = torch.device(device).type
        self.cuda = kind == "cuda"
        precision = precision or (best_precision(device, model.settings) if self.cuda else "fp32")
        self.autocast = nullcontext() if precision == "fp32" else torch.autocast(kind, PRECISIONS[precision])
        self.scaler = torch.GradScaler(kind, enabled=precision == "fp16")  # fp16 needs its gradients scaled up
        # On a CPU, at a caption's length, fused attention's backward pass takes several times as long as the plain one.
        self.attention = partial(sdpa_kernel, SDPBackend.MATH) if kind == "cpu" else nullcontext

    def step(self, parts: list[tuple[Tensor, ...]], lr: float) -> Tensor:
        """One update. Returns this process's share of the edit loss and the word loss, still on the device."""
        world = dist.get_world_size() if dist.is_initialized() else 1
        total = torch.zeros(2, device=self.device)
        self.optimizer.zero_grad()
        for part in parts:
            *inputs, ops, words = (x.to(self.device, non_blocking=self.cuda) for x in part)
            waiting = world > 1 and part is not parts[-1]  # the processes exchange gradients after the last part
            with self.net.no_sync() if waiting else nullcontext():
                with self.autocast, self.attention():
                    op_logits, word_logits = self.forward(*inputs)
                loss = losses(op_logits, word_logits, ops, words) / self.model.settings.batch_size
                self.scaler.scale(loss.sum() * world).backward()  # DDP averages over processes what should be summed
            total += loss.detach()

        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 10.0, foreach=self.device != "mps")
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.scaler.is_enabled():  # it has skipped any step that overflowed
            total = total.nan_to_num(0.0, 0.0, 0.0)
        return total

    def is_sound(self, losses_so_far: Tensor) -> bool:
        """Whether all is still finite. Under fp16, a scale below 1 means that step after step has overflowed."""
        finite = all(x.isfinite().all() for x in [losses_so_far, *self.model.parameters()])
        return finite and self.scaler.get_scale() >= 1
