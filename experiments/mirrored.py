"""Can the reader's head learn left from right, if each photo is also mirrored?

    python -m experiments.mirrored --images data

Each "left" or "right" that planted_errors.tsv swaps is right of the photo and wrong of its mirror image, and the
other way round for its twin. So the text alone says nothing. Heads are fitted on these words alone, and are scored on
photos that they haven't seen.
"""

import argparse
from collections import defaultdict
from itertools import chain
from pathlib import Path

from PIL import ImageOps
from tqdm import tqdm

from decap import cli
from decap.checking import vlm
from decap.checking.passages import passages, up_to
from decap.english.text import words
from decap.files.guards import make_folder, private_file
from decap.files.records import read
from decap.images import cache
from decap.images.photos import open_photo
from experiments.fit_reader import Examples, Labelled, examples_of, fitted, joined
from experiments.judging import auc
from experiments.twins import planted
from model import best_device
from noise import KEEP, REPLACE

FOLDS = 5
REPEATS = 24  # of each photo, or a head would get too few steps


def sides_by_photo(errors: Path, images: Path) -> dict[Path, list[Labelled]]:
    """Each passage that names a side, and its twin with the other side."""
    texts: dict[Path, list[Labelled]] = defaultdict(list)
    for line in read(errors):
        caption, twins = planted(line.caption)
        for twin in twins:
            at = twin.at
            if {*words(caption)[at - 1 : at], words(twin.caption)[at - 1]} == {"left", "right"}:
                own = texts[(images / str(line.image_id)).resolve()]
                own.append((up_to(passages(caption), at), {at: KEEP}))
                own.append((up_to(passages(twin.caption), at), {at: REPLACE}))
    return texts


def both_ways(network: vlm.Vlm, photo: Path, texts: list[Labelled], cache_dir: Path) -> list[Examples]:
    """The examples of a photo, and those of its mirror image, whose labels change places."""
    mirror = cache.file_for(str(photo), cache_dir / "mirrored", ".png")
    if not mirror.exists():
        make_folder(mirror.parent, [photo])
        with private_file(mirror, [photo]) as part:
            ImageOps.mirror(open_photo(photo)).save(part, "PNG")
    other = {KEEP: REPLACE, REPLACE: KEEP}
    swapped = [(passage, {at: other[op] for at, op in ops.items()}) for passage, ops in texts]
    return [examples_of(network, photo, texts, cache_dir), examples_of(network, mirror, swapped, cache_dir)]


def cross_validated(photos: list[list[Examples]], ways: int) -> float:
    """The AUC on unseen photos and their mirror images, of heads that are fitted on the first `ways` of those two."""
    wrong: list[float] = []
    right: list[float] = []
    for fold in range(FOLDS):
        seen = [photo[:ways] for i, photo in enumerate(photos) if i % FOLDS != fold]
        head = fitted(joined(chain(*seen * (REPEATS // ways))))
        inputs, ops = joined(chain(*photos[fold::FOLDS]))
        suspicions = 1 - head(inputs.float()).softmax(1)[:, 0]
        wrong += suspicions[ops != 0].tolist()
        right += suspicions[ops == 0].tolist()
    return auc(wrong, right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", metavar="DIR", type=Path, required=True, help="where the photos' paths start")
    parser.add_argument("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="default: cache")
    parser.add_argument("--device", help="default: the best one present")
    args = parser.parse_args()

    texts = sides_by_photo(Path(__file__).with_name("planted_errors.tsv"), args.images)
    network = vlm.load(best_device(args.device))
    photos = [both_ways(network, photo, texts[photo], args.cache_dir) for photo in tqdm(texts, "reading")]
    count = sum(len(part.ops) for part in chain(*photos))
    print(f"{len(photos)} photos, with {count:,} words, half of them wrong")
    print(f"fitted on the photos as they are: an AUC of {cross_validated(photos, ways=1):.2f}")
    print(f"and on their mirror images too: {cross_validated(photos, ways=2):.2f}")


if __name__ == "__main__":
    cli.run(main)
