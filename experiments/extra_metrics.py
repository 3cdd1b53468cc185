"""METEOR, SPICE and CLIP-Score. One whose package or download is missing is named in `missing`, and left out."""

import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from evaluate import tokenize
from vision import open_photo

Metric = Callable[[list[str], list[list[str]], list[Path]], float]  # (predictions, references, photos)


def java_metric(name: str) -> Metric:
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.spice import spice

    if not shutil.which("java"):
        raise OSError("it needs Java")
    if name == "SPICE" and not list(Path(spice.__file__).parent.glob("lib/stanford-corenlp*")):
        raise OSError("its parser is missing: python -m pycocoevalcap.spice.get_stanford_models")
    scorer = Meteor() if name == "METEOR" else spice.Spice()

    def metric(predictions: list[str], references: list[list[str]], photos: list[Path]) -> float:
        truths = {i: [" ".join(tokenize(text)) for text in many] for i, many in enumerate(references)}
        return 100 * scorer.compute_score(truths, {i: [" ".join(tokenize(p))] for i, p in enumerate(predictions)})[0]

    return metric


def clip_score(name: str = "ViT-B-32-quickgelu", weights: str = "openai") -> Metric:
    import open_clip

    net, prepare = open_clip.create_model_from_pretrained(name, weights)
    encode, seen = open_clip.get_tokenizer(name), {}

    @torch.no_grad()
    def metric(predictions: list[str], references: list[list[str]], photos: list[Path]) -> float:
        total = 0.0
        for caption, photo in zip(predictions, photos, strict=True):
            if photo not in seen:
                seen[photo] = net.eval().encode_image(prepare(open_photo(photo))[None], normalize=True)
            text = net.encode_text(encode([f"A photo depicts {caption}"]), normalize=True)
            total += 2.5 * max(0.0, float((seen[photo] * text).sum()))
        return total / len(photos)

    return metric


def available() -> tuple[dict[str, Metric], list[str]]:
    metrics, missing = {}, []
    for name in "METEOR", "SPICE", "CLIP-Score":
        try:
            metrics[name] = clip_score() if name == "CLIP-Score" else java_metric(name)
        except (ImportError, OSError, RuntimeError) as error:
            missing.append(f"{name} was not measured: {str(error).splitlines()[0][:120]}")
    return metrics, missing
