"""The reader's photo tower at a third of its cost: like patches go through it as one (ToMe; Bolya et al., 2023).

The tower fails on smaller photos, and the language model expects every patch. So merged patches are parted again at the
end, each with what had set it apart.
Shapes: B photos, P patches, N tokens that are left, D the width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from data import has_bf16

MERGED = {1: 0.3, 2: 0.25, 4: 0.25, 6: 0.1}  # before these layers, this share of the tokens: 1,024 become 364


def encode(layers: Any, x: Tensor) -> Tensor:
    """The patches (B, P, D) after the tower's layers."""
    token_of = torch.arange(x.shape[1], device=x.device).expand(len(x), -1)  # (B, P)
    sizes = torch.ones_like(x[..., :1])  # (B, N, 1): how many patches each token stands for
    apart = torch.zeros_like(x)
    for depth, layer in enumerate(layers):
        if depth in MERGED:
            count = round(MERGED[depth] * x.shape[1])
            group_of = _groups(layer.self_attn.k_proj(layer.layer_norm1(x)), count)
            totals = _sums(x * sizes, group_of, x.shape[1] - count)
            sizes = _sums(sizes, group_of, x.shape[1] - count)
            merged = totals / sizes
            apart += _rows(x - _rows(merged, group_of), token_of)
            x, token_of = merged, group_of.gather(1, token_of)
        bias = sizes.log().mT  # a token draws the attention of all its patches
        x = _in_bf16(layer, x, bias) if x.is_cpu and has_bf16("cpu") else layer(x, bias[:, None])
    return _rows(x, token_of) + apart


def _in_bf16(layer: Any, x: Tensor, bias: Tensor) -> Tensor:
    """What the layer does, in two thirds of its time: torch's fused attention gains nothing by a CPU's bf16."""
    attention, mlp = layer.self_attn, layer.mlp
    normed = layer.layer_norm1(x)
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    q, k, v = (project(normed).bfloat16().split(attention.head_dim, -1) for project in projections)
    heads = []
    for queries, keys, values in zip(q, k, v, strict=True):
        scores = torch.baddbmm(bias.bfloat16(), queries, keys.mT, alpha=attention.scale)
        heads.append(scores.softmax(-1) @ values)
    x = x + attention.out_proj(torch.cat(heads, -1).to(x))
    return x + mlp.fc2(F.gelu(mlp.fc1(layer.layer_norm2(x))))


def _groups(keys: Tensor, count: int) -> Tensor:
    """(B, N): each token's new number, once `count` of the even ones have joined the odd one that is most like them."""
    keys = F.normalize(keys.float(), dim=-1)
    likeness, partner = (keys[:, 0::2] @ keys[:, 1::2].mT).max(-1)
    joining = likeness.topk(count).indices
    own = torch.arange(keys.shape[1], device=keys.device).expand(len(keys), -1)
    host = own.scatter(1, 2 * joining, 2 * partner.gather(1, joining) + 1)
    numbers = (host == own).cumsum(1) - 1
    return numbers.gather(1, host)


def _sums(x: Tensor, group_of: Tensor, groups: int) -> Tensor:
    return x.new_zeros(len(x), groups, x.shape[2]).scatter_add(1, group_of[..., None].expand_as(x), x)


def _rows(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(1, index[..., None].expand(-1, -1, x.shape[2]))
