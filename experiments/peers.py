"""What a user would run instead of DECap, written as people write it, with transformers. bench.py times them.

python -m experiments.peers rows.json scores.json    # the SigLIP-score filter; each image_id is a photo's path
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

SIGLIP = "google/siglip-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
BATCH = 16


@torch.no_grad()
def filter_scores(rows: list[dict[str, str]], dtype: torch.dtype) -> list[float]:
    """The cosine of each row's photo and its least fitting sentence."""
    model: Any = transformers.AutoModel.from_pretrained(SIGLIP, dtype=dtype).eval()
    processor = transformers.AutoProcessor.from_pretrained(SIGLIP)
    scores = []
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        photos = [Image.open(row["image_id"]).convert("RGB") for row in batch]
        parts = [re.split(r"(?<=[.!?])\s+", row["caption"].strip()) for row in batch]
        texts = [sentence for sentences in parts for sentence in sentences]
        inputs = processor(text=texts, images=photos, padding="max_length", truncation=True, return_tensors="pt")
        out = model(input_ids=inputs["input_ids"], pixel_values=inputs["pixel_values"].to(dtype))
        by_row = zip(out.image_embeds, out.text_embeds.split(list(map(len, parts))), strict=True)
        scores += [float((sentences @ photo).min()) for photo, sentences in by_row]
    return scores


def smolvlm(dtype: torch.dtype) -> Callable[[list[Path]], list[str]]:
    """A captioner: batched, without image splitting, and asked for one short sentence."""
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=dtype).eval()
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    request = [dict(type="image"), dict(type="text", text="Describe this photo in one short sentence.")]
    prompt = processor.apply_chat_template([dict(role="user", content=request)], add_generation_prompt=True)

    @torch.no_grad()
    def captions(paths: list[Path]) -> list[str]:
        said = []
        for start in range(0, len(paths), BATCH):
            photos = [[Image.open(path).convert("RGB")] for path in paths[start : start + BATCH]]
            inputs = processor(text=[prompt] * len(photos), images=photos, return_tensors="pt").to(dtype)
            ids = model.generate(**inputs, max_new_tokens=30, do_sample=False)
            said += processor.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [text.strip() for text in said]

    return captions


if __name__ == "__main__":
    precision = torch.bfloat16 if sys.argv[3:] == ["bf16"] else torch.float32
    found = filter_scores(json.loads(Path(sys.argv[1]).read_text("utf-8")), precision)
    Path(sys.argv[2]).write_text(json.dumps(found))
