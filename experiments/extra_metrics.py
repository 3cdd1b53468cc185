"""METEOR, SPICE and CLIP-Score. One whose package or download is missing is named in `missing`, and left out."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from decap.images.photos import open_photo
from evaluate import tokenize

Metric = Callable[[list[str], list[list[str]], list[Path]], float]  # (predictions, references, photos)


def java_metric(name: str) -> Metric:
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.spice import spice

    if not shutil.which("java"):
        raise OSError("it needs Java")
    if name == "SPICE":
        _check_java_for_spice()
        if not list(Path(spice.__file__).parent.glob("lib/stanford-corenlp*")):
            raise OSError("its parser is missing: python -m pycocoevalcap.spice.get_stanford_models")
    scorer = Meteor() if name == "METEOR" else spice.Spice()

    def metric(predictions: list[str], references: list[list[str]], photos: list[Path]) -> float:
        said = {i: _tokenized([prediction]) for i, prediction in enumerate(predictions)}
        truths = {i: _tokenized(many) for i, many in enumerate(references)}
        return 100 * scorer.compute_score(truths, said)[0]

    return metric


def _tokenized(captions: list[str]) -> list[str]:
    return [" ".join(tokenize(caption)) for caption in captions]


def _check_java_for_spice() -> None:
    """SPICE writes its results through Java's JavaScript engine, which Java 15 removed."""
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)  # Java 8 calls itself 1.8
    if not version or not 8 <= int(version[1]) <= 14:
        found = f"Java {version[1]}" if version else "a java that doesn't start"
        raise OSError(f"it needs Java 8 to 14, and the PATH has {found}. Put the bin folder of Java 11 first on it")


def clip_score(name: str = "ViT-B-32-quickgelu", weights: str = "openai") -> Metric:
    import open_clip
    import torch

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
