"""CLIP (Radford et al., 2021) in the space that its photo tower and text tower share. The networks are open_clip's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data import region_masks


def photo_tokens(visual: Any, pixels: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """The photo's embedding (B, C), and those of its regions (B, C, grid, grid). With grid 0, each patch is one.

    A region is what the last block makes of the class token when it may look only at the region's patches.
    """
    *blocks, last = visual.transformer.resblocks
    x = visual._embeds(pixels)
    for block in blocks:
        x = block(x)
    whole = visual._pool(last(x))[0] @ visual.proj  # to the last bit what data.py gives
    side = math.isqrt(x.shape[1] - 1)
    grid = grid if 0 < grid < side else side
    inside = F.pad(region_masks(side, grid), (1, 0)).to(x.device)  # (grid², 1 + patches)
    qkv = F.linear(last.ln_1(x), last.attn.in_proj_weight, last.attn.in_proj_bias)
    q, k, v = qkv.unflatten(-1, (3, last.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)  # each (B, heads, tokens, C)
    read = F.scaled_dot_product_attention(q[:, :, :1].repeat(1, 1, grid**2, 1), k, v, inside)
    regions = x[:, :1] + last.attn.out_proj(read.transpose(1, 2).flatten(2))
    regions = regions + last.mlp(last.ln_2(regions))
    return whole, (visual.ln_post(regions) @ visual.proj).mT.unflatten(-1, (grid, grid))


class TextTower(nn.Module):
    """No token sees a later one, so the padding is cut: a word costs a tenth of what the full 77 positions would."""

    def __init__(self, net: Any) -> None:
        import open_clip

        super().__init__()
        self.tokenize = open_clip.SimpleTokenizer(context_length=net.context_length)
        self.words, self.positions = net.token_embedding, net.positional_embedding
        self.blocks, self.norm, self.projection = net.transformer, net.ln_final, net.text_projection

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, C), on the CPU."""
        ids = self.tokenize(list(texts)).to(self.positions.device)
        ends = ids.argmax(1)  # the token that ends a text has the highest id
        length = int(ends.max()) + 1
        x = self.words(ids[:, :length]) + self.positions[:length]
        x = self.blocks(x, attn_mask=x.new_full((length, length), -math.inf).triu(1))
        last = self.norm(x[range(len(x)), ends])
        return F.normalize((last @ self.projection).float(), dim=-1).cpu()
