"""CLIP (Radford et al., 2021) in the space that its photo tower and text tower share. The networks are open_clip's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from decap.images import regions


def towers(model: str, file: str) -> Any:
    """Both towers, from a file in open_clip's layout. It is mapped, so a tower that is never used is never read."""
    import open_clip  # takes seconds, so only when needed

    with torch.device("meta"):  # no time spent on random weights
        net = open_clip.CLIP(**open_clip.get_model_config(model))
    net.load_state_dict(load_file(file), assign=True)
    return net.eval()


def photo_tokens(visual: Any, pixels: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """The photo's embedding (B, C), and those of its `grid` by `grid` regions (B, C, grid, grid)."""
    x = visual._embeds(pixels)
    for block in visual.transformer.resblocks[:-1]:
        x = block(x)
    return joint_tokens(visual, x, grid)


def joint_tokens(visual: Any, x: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """The same, from the input (B, 1 + patches, width) of the last block. With grid 0, each patch is a region.

    A region is what that block makes of the class token when it may look only at the region's patches.
    """
    block = visual.transformer.resblocks[-1]
    side = math.isqrt(x.shape[1] - 1)
    grid = grid if 0 < grid < side else side
    inside = F.pad(regions.masks(side, grid), (1, 0))
    inside[0, 0] = True  # for the whole photo, the class token also looks at itself, as it was trained to
    queries, keys, values = F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias).chunk(3, -1)
    read = regions.attend(queries[:, :1], keys, values, block.attn.num_heads, inside)
    areas = x[:, :1] + block.attn.out_proj(read)
    areas = areas + block.mlp(block.ln_2(areas))
    return regions.whole_and_grid(visual.ln_post(areas) @ visual.proj, grid)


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
