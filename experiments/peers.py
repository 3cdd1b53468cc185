"""What a user would run instead of DECap, written as people write it, with transformers. bench.py times them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

SIGLIP = "google/siglip-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
READER = "HuggingFaceTB/SmolVLM-500M-Instruct"
BATCH = 16

Check = Callable[[list[Path], list[str]], list[float]]  # from photos and their captions to suspicions


def _sentences(caption: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+", caption.strip())


def score_filter() -> Check:
    """Minus the cosine of a photo and its least fitting sentence, in fp32."""
    model: Any = transformers.AutoModel.from_pretrained(SIGLIP, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(SIGLIP)

    @torch.no_grad()
    def suspicions(paths: list[Path], captions: list[str]) -> list[float]:
        found = []
        for start in range(0, len(paths), BATCH):
            photos = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
            parts = [_sentences(caption) for caption in captions[start : start + BATCH]]
            texts = [sentence for sentences in parts for sentence in sentences]
            inputs = processor(text=texts, images=photos, padding="max_length", truncation=True, return_tensors="pt")
            out = model(input_ids=inputs["input_ids"], pixel_values=inputs["pixel_values"])
            by_row = zip(out.image_embeds, out.text_embeds.split(list(map(len, parts))), strict=True)
            found += [-float((sentences @ photo).min()) for photo, sentences in by_row]
        return found

    return suspicions


def yes_or_no() -> Check:
    """The reader's own network in fp32, asked of each sentence beside the unsplit photo: the log-odds of "No"."""
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(READER, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(READER, do_image_splitting=False)
    [yes], [no] = (processor.tokenizer.encode(answer, add_special_tokens=False) for answer in (" Yes", " No"))

    @torch.no_grad()
    def asked(path: Path, sentence: str) -> float:
        question = f'Is this sentence true of the image? "{sentence}" Answer yes or no.'
        request = [dict(type="image"), dict(type="text", text=question)]
        prompt = processor.apply_chat_template([dict(role="user", content=request)], add_generation_prompt=True)
        inputs = processor(text=prompt, images=[Image.open(path).convert("RGB")], return_tensors="pt")
        logits = model(**inputs, logits_to_keep=1).logits[0, -1]
        return float(logits[no] - logits[yes])

    def suspicions(paths: list[Path], captions: list[str]) -> list[float]:
        pairs = zip(paths, captions, strict=True)
        return [max(asked(path, sentence) for sentence in _sentences(caption)) for path, caption in pairs]

    return suspicions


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
