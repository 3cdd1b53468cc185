"""METEOR, SPICE and CLIP-Score. One whose package or download is missing is named in `missing`, and left out.

python -m experiments.extra_metrics COCO_EE_test.json --images data/coco_ee   # the CLIP-Score of its Ref-Caps
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from decap import cli
from decap.files.records import find_photos, read
from decap.images.photos import open_photo
from evaluate import tokenize

NAMES = "METEOR", "SPICE", "CLIP-Score"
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
    """Hessel et al. (2021): 2.5 times the cosine of a photo and its caption, or 0 if negative. It needs no references.

    The metric remembers each photo and caption, so a second set of captions costs only its new texts.
    """
    import open_clip
    import torch
    import torch.nn.functional as F

    from decap.images import clip, vision

    net, prepare = open_clip.create_model_from_pretrained(name, weights)  # CLIP's own resizing and centre crop
    net.eval()
    tokenizer = open_clip.get_tokenizer(name)
    encode_texts = clip.TextTower(net) if vision.has_text_tower(name) else lambda x: net.encode_text(tokenizer(x))
    photo_vectors: dict[Path, torch.Tensor] = {}
    text_vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def metric(predictions: list[str], references: list[list[str]], photos: list[Path]) -> float:
        for new_photos in cli.chunks(sorted(set(photos) - set(photo_vectors)), 8):
            pixels = torch.stack([prepare(open_photo(photo)) for photo in new_photos])
            photo_vectors.update(zip(new_photos, net.encode_image(pixels), strict=True))
        for captions in cli.chunks(sorted(set(predictions) - set(text_vectors), key=lambda x: (len(x), x)), 16):
            texts = [f"A photo depicts {caption}" for caption in captions]
            text_vectors.update(zip(captions, encode_texts(texts), strict=True))
        total = 0.0
        for caption, photo in zip(predictions, photos, strict=True):
            total += 2.5 * max(0.0, float(F.cosine_similarity(photo_vectors[photo], text_vectors[caption], dim=0)))
        return total / len(photos)

    return metric


def available(names: Sequence[str] = NAMES) -> tuple[dict[str, Metric], list[str]]:
    metrics, missing = {}, []
    for name in names:
        try:
            metrics[name] = clip_score() if name == "CLIP-Score" else java_metric(name)
        except (ImportError, OSError, RuntimeError) as error:
            missing.append(f"{name} was not measured: {str(error).splitlines()[0][:120]}")
    return metrics, missing


def main() -> None:
    parser = argparse.ArgumentParser(description="The CLIP-Score of a file's captions: its Ref-Caps, if it has them.")
    parser.add_argument("captions", type=Path)
    parser.add_argument("--images", type=Path, required=True, help="the folder of their photos")
    args = parser.parse_args()
    rows = read(args.captions)
    paths = find_photos(rows, args.images)
    found = [row for row in rows if row.image_id in paths]
    if not found:
        raise cli.InputError(f"{args.images}: it has no photo that {args.captions} names")
    score = clip_score()([row.given for row in found], [], [paths[row.image_id] for row in found])
    print(f"CLIP-Score {score:.4f}, on the {len(found)} of {len(rows)} captions whose photo was found")


if __name__ == "__main__":
    cli.run(main)
