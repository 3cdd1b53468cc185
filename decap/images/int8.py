"""Linear layers that multiply in 8-bit integers, which an x86 CPU does about twice as fast as in fp32.

A Transformer's activations have a few huge channels, beside which the others would round to nothing. So inputs and
weights are first turned by one Hadamard matrix, which keeps their product and spreads those channels (QuaRot;
Ashkboos et al., 2024). And each token is scaled by itself, as a few tokens are huge too.
"""

import warnings

import torch
from torch import Tensor, nn

from data import has_bf16

BLOCK = 32  # channels that are mixed with each other


def is_faster(device: str) -> bool:
    """It tries a layer, as torch may name an engine that it lacks: on Arm Linux, that is `x86`."""
    if torch.device(device).type != "cpu" or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    try:
        Linear(nn.Linear(BLOCK, BLOCK))(torch.ones(1, BLOCK))
    except (RuntimeError, AttributeError):
        return False
    return True


def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix


def _turned(x: Tensor, turn: Tensor) -> Tensor:
    return (x.to(turn).reshape(-1, BLOCK) @ turn).view(-1, x.shape[-1]).float()


class Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.turn = _hadamard().to(torch.bfloat16 if has_bf16("cpu") else torch.float32)
        self.bias = None if linear.bias is None else linear.bias.detach().float()
        weight = _turned(linear.weight.detach(), self.turn.float()) / BLOCK  # as turning both sides scales by BLOCK
        scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        with warnings.catch_warnings():  # deprecated, but oneDNN's kernels are half as fast on a caption's few tokens
            warnings.simplefilter("ignore")
            rounded = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(rounded)

    def forward(self, x: Tensor) -> Tensor:
        rows = _turned(x, self.turn)
        peak = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=1e-12)
        y = torch.ops.quantized.linear_dynamic(rows.div_(peak), self.packed, True)  # 7 bits, or AVX2's sums overflow
        y = y.mul_(peak) if self.bias is None else torch.addcmul(self.bias, y, peak, out=y)
        return y.view(*x.shape[:-1], -1)


def convert(module: nn.Module) -> None:
    """Replace each linear layer within the module."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and child.in_features % BLOCK == 0:
            setattr(module, name, Linear(child))
        else:
            convert(child)
