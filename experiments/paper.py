"""The paper's tables and figures for one checkpoint, and our own measures of trust. docs/results.md has the commands.

    python -m experiments.paper --checkpoint out/best.pt --dataset coco --edits data/coco_ee/COCO_EE_test.json

Tables go to standard output, and to --out-dir with the figures. A part whose input isn't given is left out.
With --steps N, the parts that compare ways to edit try only that one.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import data
import evaluate
import sample
from decap import cli, dataset
from decap.english.text import words
from decap.files import pairing
from decap.files.records import Record, find_photos, photo_key, read
from decap.result import Result
from experiments import extra_metrics
from experiments.plot import Lines, draw
from noise import ratio

Row = dict[str, Any]


def table(title: str, rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in names] for row in rows]
    text = [
        [f"{c:.{1 if abs(c) >= 1 or not c else 2}f}" if isinstance(c, float) else str(c) for c in row] for row in cells
    ]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in [names, ["---"] * len(names), *text])


def percent(truths: Any) -> float:
    return 100 * float(np.mean(list(truths)))


def repeats(captions: list[str]) -> float:
    return percent(any(a == b for a, b in zip(x, x[1:], strict=False)) for x in map(words, captions))


def _ends(x: list[str], count: int) -> list[tuple[str, ...]]:
    return [tuple(x[:count]), tuple(x[-count:])]


class Study:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.captioner = args, sample.load(args.checkpoint, args.device, args.backbone_weights)
        self.model, self.tokens, self.paths = self.captioner.model, dict[Any, np.ndarray](), dict[Any, Path]()
        [self.records], self.folder = dataset.load(args, args.split)
        self.photos, self.truths = self.prepared(self.records, "generate")
        self.extras, self.missing = extra_metrics.available() if args.extras else ({}, [])

    def prepared(self, records: list[Record], task: str = "edit") -> tuple[list[Record], list[list[str]]]:
        """The items whose photos are here, with their features at hand."""
        paths = find_photos(records, self.folder)
        records = [record for record in records if record.image_id in paths]
        self.tokens |= dataset.features_of(records, self.folder, self.captioner.backbone, self.args.cache_dir)
        self.paths |= paths
        return pairing.items([record for record in records if record.image_id in self.tokens], task)

    def run(self, rows: list[Record], steps: int | None, caution: float | None = None) -> list[Result]:
        caution = caution or self.args.caution
        return self.captioner.run(rows, self.tokens, steps, caution, self.args.seed, self.args.cache_dir)

    def captions(self, rows: list[Record], steps: int | None, caution: float | None = None) -> list[str]:
        return [result.caption for result in self.run(rows, steps, caution)]

    def scores(self, captions: list[str], rows: list[Record], truths: list[list[str]]) -> Row:
        scores = evaluate.score(captions, truths)
        del scores["Bleu_2"], scores["Bleu_3"]
        return scores | {k: f(captions, truths, [self.paths[r.image_id] for r in rows]) for k, f in self.extras.items()}

    def writing(self) -> Iterator[Row]:
        """Q4 and table 4: writing from random words"""
        rows, rng = self.photos, random.Random(self.args.seed)
        given = [replace(row, given=" ".join(rng.choices(self.model.vocabulary.words[4:], k=10))) for row in rows]
        written = {"DECap, 10 steps": self.captions(rows, 10)}
        written["DECap, ten random words given as a caption, 10 steps"] = self.captions(given, 10)
        for file in self.args.other:
            written[file.stem] = [row.given for row in self.others(file)]
        for name, captions in written.items():
            yield {"": name} | self.scores(captions, rows, self.truths) | {"Word twice in a row, %": repeats(captions)}

    def lengths(self) -> Iterator[Row]:
        """Table 5: the number of starting words, with one draft"""
        settings = self.model.settings
        for length in range(8, 13):
            self.model.settings = replace(settings, length=length, drafts=1)
            yield {"Words": length} | self.scores(self.captions(self.photos, 10), self.photos, self.truths)
        self.model.settings = settings

    def edits(self) -> Iterator[Row]:
        """Q1, table 1: editing by number of steps (time from features, one caption at a time)"""
        rows, truths = self.prepared(read(self.args.edits))
        yield {"": "Ref-Caps"} | self.scores([row.given for row in rows], rows, truths)
        yield {"": "From scratch"} | self.scores(self.captions([replace(r, given="") for r in rows], 10), rows, truths)
        for steps in [self.args.steps] if self.args.steps else [None, 1, 2, 3, 4, 5, 6]:
            results, began = self.run(rows, steps), time.perf_counter()
            for row in rows[:50]:
                self.run([row], steps)
            ms = (time.perf_counter() - began) * 1000 / len(rows[:50])
            ops = Counter(edit.op for result in results for step in result.edits for edit in step)
            scores = self.scores([result.caption for result in results], rows, truths) | {"ms": ms}
            counts = " / ".join(str(ops[op]) for op in ("REPLACE", "DELETE", "INSERT"))
            yield {"": f"{steps} steps" if steps else "Careful"} | scores | {"REPLACE / DELETE / INSERT": counts}

    def careful(self) -> Iterator[Row]:
        """The careful edit, on wrong captions and on their right twins"""
        rows, _ = self.prepared(read(self.args.careful))
        right = [replace(row, given=row.caption) for row in rows]
        for caution in sorted({0.6, self.args.caution, 0.95}):
            fixed, kept = self.captions(rows, None, caution), self.captions(right, None, caution)
            yield {
                "Caution": caution,
                "Rows": len(rows),
                "Restored exactly, %": percent(a == row.caption for a, row in zip(fixed, rows, strict=True)),
                "Wrong ones changed, %": percent(a != row.given for a, row in zip(fixed, rows, strict=True)),
                "Right ones untouched, %": percent(a == row.caption for a, row in zip(kept, rows, strict=True)),
                "Unknown words, %": percent(w not in self.model.vocabulary.ids for r in rows for w in words(r.caption)),
            }

    def others(self, file: Path) -> list[Record]:
        said = {photo_key(record.image_id): record.given for record in read(file)}
        if absent := [row.image_id for row in self.photos if photo_key(row.image_id) not in said]:
            raise cli.InputError(f"{file}: no caption for {cli.some(absent)}")
        return [replace(row, given=said[photo_key(row.image_id)]) for row in self.photos]

    def other(self) -> Iterator[Row]:
        """Q3, table 2: another model's captions (the ratio is to the caption given)"""
        for file in self.args.other:
            rows = self.others(file)
            given = [row.given for row in rows]
            edited = {
                file.stem: given,
                "+ careful edit": self.captions(rows, None),
                "+ 6 steps": self.captions(rows, 6),
            }
            for name, captions in edited.items():
                near = float(np.mean([ratio(words(a), words(b)) for a, b in zip(captions, given, strict=True)]))
                yield {"": name} | self.scores(captions, rows, self.truths) | {"Ratio": near}

    def control(self) -> Iterator[Row]:
        """Control words: two from the first reference, outside the 15 commonest words"""
        rng, common = random.Random(0), dict(Counter(self.model.vocabulary.counts).most_common(15))
        rows = []
        for row, truths in zip(self.photos, self.truths, strict=True):
            pool = [word for word in words(truths[0]) if word not in common]
            rows.append(
                replace(row, control=tuple(pool[i] for i in sorted(rng.sample(range(len(pool)), min(2, len(pool))))))
            )
        for name, captions in ("Without", self.captions(self.photos, 10)), ("With", self.captions(rows, 10)):
            rests = [iter(words(caption)) for caption in captions]
            held = percent(all(word in rest for word in row.control) for row, rest in zip(rows, rests, strict=True))
            rest = evaluate.score(captions, [truths[1:] or truths for truths in self.truths])["CIDEr"]
            ends = [
                row.control in _ends(words(caption), len(row.control))
                for row, caption in zip(rows, captions, strict=True)
            ]
            more = {"CIDEr, other references": rest, "In order, %": held, "Together at one end, %": percent(ends)}
            yield {"": name} | self.scores(captions, rows, self.truths) | more

    def damage(self) -> Iterator[Row]:
        """Q2, figure 4: CIDEr of damaged captions, before and after editing"""
        rng, vocabulary = random.Random(0), self.model.vocabulary.words[4:]
        edits = {f"{self.args.steps} steps": self.args.steps} if self.args.steps else {"careful": None, "6 steps": 6}
        clean = [words(truths[0]) for truths in self.truths[: self.args.damaged]]

        def other(x: list[str]) -> str:
            return rng.choice([w for w in rng.sample(vocabulary, 9) if w not in x] or ["?"])

        def at_random(xs: list[list[str]], places: list[list[int]]) -> list[list[str]]:
            return [[other(x) if i in at else w for i, w in enumerate(x)] for x, at in zip(xs, places, strict=True)]

        ways, lines, out = {"Random": at_random}, dict[tuple[str, str], Lines](), [Row() for _ in range(10)]
        try:
            ways["BERT"] = bert_filler()
        except (ImportError, OSError) as error:
            self.missing.append(f"BERT replacements were not measured: {str(error).splitlines()[0][:120]}")
        for way, fill in ways.items():
            for tenths, line in zip(range(9, -1, -1), out, strict=True):
                places = [rng.sample(range(len(x)), max(1, round(len(x) * (1 - tenths / 10)))) for x in clean]
                damaged = [x for i in range(0, len(clean), 20) for x in fill(clean[i : i + 20], places[i : i + 20])]
                rows = [replace(row, given=" ".join(x)) for row, x in zip(self.photos, damaged, strict=False)]
                line["Ratio"] = tenths / 10
                edited = {"before": [row.given for row in rows]}
                edited |= {when: self.captions(rows, steps) for when, steps in edits.items()}
                for when, captions in edited.items():
                    line[f"{way}, {when}"] = evaluate.score(captions, [[" ".join(x)] for x in clean])["CIDEr"]
            curves = {when: [line[f"{way}, {when}"] for line in out] for when in ("before", *edits)}
            lines["Levenshtein ratio", f"CIDEr, {way} words"] = {
                k: ([r["Ratio"] for r in out], y) for k, y in curves.items()
            }
        draw(self.args.out_dir / "damage.png", lines)
        yield from out

    def histogram(self) -> Iterator[Row]:
        """Figure 11: the share of rows, in percent, at each Levenshtein ratio (to the nearest tenth)"""
        ratios = [ratio(words(row.given), words(row.caption)) for row in read(self.args.histogram)]
        tenths = [int(10 * value + 0.5) for value in ratios]
        x, shares = [i / 10 for i in range(11)], [percent(t == i for t in tenths) for i in range(11)]
        draw(
            self.args.out_dir / "ratios.png",
            {("Levenshtein ratio", "% of rows"): {self.args.histogram.stem: (x, shares)}},
        )
        yield dict(zip(map(str, x), shares, strict=True)) | {
            "From 0.4 to 0.6, unrounded": percent(0.4 <= value <= 0.6 for value in ratios)
        }


def bert_filler() -> Any:
    """Masks some words, and fills each with BERT's likeliest whole word that the caption doesn't hold."""
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    name = "google-bert/bert-base-uncased"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForMaskedLM.from_pretrained(name).eval()

    @torch.no_grad()
    def fill(xs: list[list[str]], places: list[list[int]]) -> list[list[str]]:
        masked = [["[MASK]" if i in at else w for i, w in enumerate(x)] for x, at in zip(xs, places, strict=True)]
        inputs = tokenizer([" ".join(x) + "." for x in masked], padding=True, return_tensors="pt")
        logits = model.cls(model.bert(**inputs)[0][inputs.input_ids == tokenizer.mask_token_id])
        best = map(tokenizer.convert_ids_to_tokens, logits.topk(500).indices.tolist())
        return [
            [next(w for w in next(best) if w.isalpha() and w not in x) if i in at else x[i] for i in range(len(x))]
            for x, at in zip(xs, places, strict=True)
        ]

    return fill


def main() -> None:
    parts = ["writing", "lengths", "edits", "careful", "other", "control", "damage", "histogram"]
    parser = argparse.ArgumentParser(description=__doc__)
    dataset.add_arguments(parser)
    cli.add_model_arguments(parser)
    add = parser.add_argument
    add("--split", choices=data.SPLITS, default="test")
    add("--edits", type=Path, help="an EE file, for Q1")
    add("--careful", type=Path, help="an EE file, for the careful edit")
    add("--other", type=Path, nargs="+", default=[], help="COCO results files, for Q3")
    add("--histogram", type=Path, help="an EE file, for figure 11")
    add("--damaged", type=int, default=300, help="captions at each ratio in Q2")
    add("--extras", action="store_true", help="add METEOR, SPICE and CLIP-Score")
    add("--only", nargs="+", choices=parts, default=parts)
    add("--out-dir", type=Path, default=Path("out/paper"))
    args = parser.parse_args()
    args.out_dir.mkdir(parents=True, exist_ok=True)
    study = Study(args)
    with (args.out_dir / "tables.md").open("w", encoding="utf-8") as file:
        for part in [getattr(study, name) for name in args.only if getattr(args, name, True)]:
            text = table(part.__doc__, list(part()))
            print(text, flush=True)
            print(text, file=file)
        for line in study.missing:
            cli.warn(line)
            print(line, file=file)


if __name__ == "__main__":
    cli.run(main)
