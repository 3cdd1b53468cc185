"""A region's embedding: the query that sums up a whole photo, attending to that region's patches alone."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor


def masks(side: int, grid: int) -> Tensor:
    """Which of the `side` by `side` patches lie in each area (1 + grid², patches): the whole photo, then each region.

    Neighbours share a row of patches where `grid` doesn't divide `side`.
    """
    spans = [slice(side * i // grid, -(-side * (i + 1) // grid)) for i in range(grid)]
    areas = [(slice(None), slice(None)), *product(spans, spans)]
    inside = torch.zeros(len(areas), side, side, dtype=torch.bool)
    for mask, area in zip(inside, areas, strict=True):
        mask[area] = True
    return inside.flatten(1)


def attend(query: Tensor, keys: Tensor, values: Tensor, heads: int, inside: Tensor) -> Tensor:
    """What `query` (B or 1, 1, C) reads (B, areas, C) from the keys and values (B, N, C) under each mask (areas, N)."""
    queries = query.expand(len(keys), len(inside), -1)
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    if q.is_mps:  # its attention is reported to go wrong on short queries that aren't contiguous
        q = q.contiguous()
    read = F.scaled_dot_product_attention(q, k, v, inside.to(keys.device))
    return read.transpose(1, 2).flatten(2)


def whole_and_grid(areas: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """From (B, 1 + grid², C) to (B, C) and (B, C, grid, grid)."""
    return areas[:, 0], areas[:, 1:].mT.unflatten(-1, (grid, grid))
