"""Make two mixed sets of right and wrong captions, from all our sources. They share no photo.

    python -m experiments.mixed --data-dir data --out-dir out/sets

    mixed_val.json     experiments/fit_blend.py fits the second look's weights on it
    mixed_test.json    chooses no setting. experiments/judging.py scores it
    mixed.csv          300 of its captions as a user would have them: one in six is wrong, and some are blank

`--data-dir` holds coco/ and wild/, as in docs/model-card.md. No photo that fitted the reader's head is used. The errors
are those of mixed_errors.tsv and chat_captions.json, which are model-written; the swaps of planted_errors.tsv, made in
people's captions; and the captions of other photos of the same source.
"""

import argparse
import csv
import json
import random
from collections import defaultdict
from pathlib import Path

from decap import cli
from decap.english.changes import thing_at
from decap.english.claims import marks
from decap.english.forms import COLOURS, COUNTS
from decap.english.phrases import kinds_of
from decap.english.starts import Start
from decap.english.text import sentences, typed_words, words
from decap.files.records import read
from experiments.judging import OTHER_PHOTO, Row
from experiments.twins import Swaps, Twin, planted
from noise import DELETE

HERE = Path(__file__).parent
COCO_PHOTOS = {"val": 180, "test": 100}  # beside those that have model-written captions
RIGHT = 3  # of people's captions, for each photo
SIDES = set("left right on under over above below".split())

Captions = dict[str, list[str]]  # by the photo's path


def _lines(name: str) -> list[tuple[str, str]]:
    return [(str(line.image_id), line.caption) for line in read(HERE / name)]


def _opening(caption: str, count: int) -> str:
    """Its first sentences."""
    typed, gaps = typed_words(caption)
    end = sentences(caption)[:count][-1].stop
    return "".join(gap + word for gap, word in zip(gaps, typed[:end], strict=False)) + gaps[end].strip()


def peoples_captions(folder: Path, split: str) -> dict[str, Captions]:
    """By source. A wild source gives every other one of its unused photos to each split."""
    coco = json.loads((folder / "coco" / "dataset_coco.json").read_bytes())["images"]
    sources: dict[str, Captions] = {"coco": {}}
    for photo in coco:
        if photo["split"] == split:
            sources["coco"][f"coco/photos/{photo['filename']}"] = [one["raw"].strip() for one in photo["sentences"]]
    used = {photo for photo, _ in _lines("planted_errors.tsv")}
    for file in sorted(folder.glob("wild/*/rows.json")):
        captions: Captions = defaultdict(list)
        for row in json.loads(file.read_bytes()):
            own = [_opening(row["long_caption"], 3)] if "long_caption" in row else row.get("all_captions")
            photo = f"wild/{file.parent.name}/{row['image']}"
            captions[photo] = list(dict.fromkeys(captions[photo] + (own or [row["caption"]])))
        unused = sorted(captions.keys() - used)
        sources[file.parent.name] = {photo: captions[photo] for photo in unused[split == "test" :: 2]}
    return sources


def kind_of(twin: Twin) -> str:
    x = words(twin.caption)
    word = x[twin.at - 1]
    kinds = {
        "invented thing": twin.op == DELETE,
        "text on a sign": twin.at in marks(twin.caption).quoted,
        "left, right, above, below": word in SIDES,
        "count": word in COUNTS or word == "one",
        "colour": word in COLOURS,
        "action": kinds_of(x, {})[twin.at - 1] in "vge",
        "object": bool(thing_at(Start(twin.caption, x), twin.at)),
    }
    return next((kind for kind, fits in kinds.items() if fits), "other attribute")


def rows_of(folder: Path, split: str) -> list[Row]:
    rng = random.Random(0)
    swaps = Swaps(line for _, line in _lines("planted_errors.tsv"))
    written = dict(_lines("mixed_errors.tsv"))
    chat = json.loads((HERE / "chat_captions.json").read_bytes())
    rows = []

    def add(photo: str, caption: str, wrong: str | None = None, kind: str = "right") -> None:
        rows.append(dict(image=str(folder.resolve() / photo), caption=caption, wrong=wrong, kind=kind))

    for source, captions in peoples_captions(folder, split).items():
        photos = sorted(captions, key=lambda photo: (photo not in written, rng.random()))
        photos = photos[: COCO_PHOTOS[split]] if source == "coco" else photos
        for photo in photos:
            own = captions[photo][:RIGHT]
            said = set(words(" ".join(captions[photo])))
            for caption in own:
                add(photo, caption)
            for twin in swaps.twins(own[0], said, rng)[:1]:
                add(photo, own[0], twin.caption, kind_of(twin))
            other = rng.choice([other for other in photos if other != photo])
            if source != "cub_birds":  # one bird's caption is often true of another
                add(photo, own[0], captions[other][0], OTHER_PHOTO)
            if photo in written:
                right, twins = planted(written[photo])
                for twin in twins:
                    add(photo, right, twin.caption, kind_of(twin))
        for row in chat:
            photo = f"coco/photos/{row['image_id']:012}.jpg"
            if photo in photos:
                pairs = enumerate(zip(words(row["Ref-Cap"]), words(row["GT-Cap"]), strict=False), 1)
                at = max(at for at, (wrong, right) in pairs if wrong != right)
                add(photo, row["GT-Cap"], row["Ref-Cap"], kind_of(Twin(row["Ref-Cap"], at, "")))
    return rows


def users_sheet(rows: list[Row], size: int = 300) -> list[Row]:
    """Its `truth` is the right caption, for whoever reads the results."""
    rng = random.Random(0)
    rows = rng.sample(rows, len(rows))
    others = [row for row in rows if row["kind"] == OTHER_PHOTO][: size // 40]
    wrong = [row for row in rows if row["wrong"] and row["kind"] != OTHER_PHOTO][: size // 6 - len(others)] + others
    taken = {row["caption"] for row in wrong}
    right = list({row["caption"]: row for row in rows if row["caption"] not in taken}.values())
    blanks = size // 15
    given = [(row, row["wrong"], row["kind"]) for row in wrong] + [(row, "", "blank") for row in right[:blanks]]
    given += [(row, row["caption"], "right") for row in right[blanks : size - len(wrong)]]
    sheet = [dict(image=row["image"], caption=caption, kind=kind, truth=row["caption"]) for row, caption, kind in given]
    return rng.sample(sheet, len(sheet))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", metavar="DIR", type=Path, default=Path("data"), help="default: data")
    parser.add_argument("--out-dir", metavar="DIR", type=Path, default=Path("out/sets"), help="default: out/sets")
    args = parser.parse_args()
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for split in "val", "test":
        rows = rows_of(args.data_dir, split)
        (args.out_dir / f"mixed_{split}.json").write_text(json.dumps(rows, indent=0), "utf-8")
        photos, wrong = {row["image"] for row in rows}, sum(bool(row["wrong"]) for row in rows)
        print(f"{split}: {len({row['caption'] for row in rows})} right and {wrong} wrong, of {len(photos)} photos")
    with (args.out_dir / "mixed.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["image", "caption", "kind", "truth"])
        writer.writeheader()
        writer.writerows(users_sheet(rows))


if __name__ == "__main__":
    cli.run(main)
