"""The paper's experiments, on any data set and checkpoints, with its figures beside ours.

    python -m experiments.paper --dataset scenes --checkpoint out/plain/best.pt out/local/best.pt
    python -m experiments.paper --dataset coco --edits data/coco_ee/COCO_EE_test.json

Tables go to standard output, and to --out-dir with the figures. One whose input isn't given is left out. A gain in
CIDEr comes with its 95% interval. The paper's figures are all from COCO.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import data
import evaluate
import sample
from data import atomic, photo_key, words
from decap import cli, dataset, pictures
from decap.files.guards import make_way
from decap.files.records import Record, find_photos, read
from experiments import extra_metrics
from noise import Noise, common_length, ratio

Row = dict[str, Any]
Filler = Callable[[list[list[str]], list[list[int]]], list[list[str]]]  # captions, places -> other words in them

# The paper's CIDEr.
TABLE_1 = {"Ref-Caps": 129.9, 4: 173.7, 5: 176.2, 6: 177.0}  # by steps
TABLE_2 = 109.9, 112.3  # Up-Down's captions, before and after editing
TABLE_3, TABLE_4 = 102.5, 119.0  # trained on COCO-EE, and on all of COCO
TABLE_5 = {8: 109.7, 9: 118.1, 10: 119.0, 11: 115.7, 12: 109.3}  # by starting words
TABLE_6 = {"α = β = γ": 117.4, "α > β = γ": 119.0, "β = γ = 0": 116.6}


def table(title: str, rows: list[Row]) -> str:
    """In Markdown."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names)]
    lines += [[_cell(row.get(name, "")) for name in names] for row in rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2f}" if 0 < abs(value) < 1 else f"{value:.1f}"


def percent(truths: Iterable[Any]) -> float:
    return 100 * float(np.mean(list(truths)))


def repeats(captions: list[str]) -> float:
    """The percentage of captions with a word twice in a row."""
    return percent(any(a == b for a, b in zip(x, x[1:], strict=False)) for x in map(words, captions))


class Task(NamedTuple):
    """Rows to edit or to write for, and the references of each."""

    rows: list[Record]
    references: list[list[str]]

    def starting_from(self, captions: Iterable[str]) -> "Task":
        rows = [replace(row, given=caption) for row, caption in zip(self.rows, captions, strict=True)]
        return Task(rows, self.references)

    def given(self) -> list[str]:
        return [row.given for row in self.rows]

    def cider(self, captions: list[str]) -> np.ndarray:
        return evaluate.scores_by_item(captions, self.references)[1]["CIDEr"]

    def gain(self, captions: list[str], over: list[str]) -> str:
        gains = self.cider(captions) - self.cider(over)
        low, high = evaluate.interval(gains, [row.image_id for row in self.rows])
        return f"{gains.mean():+.1f} ({low:+.1f} to {high:+.1f})"


@dataclass
class Model:
    name: str
    captioner: Any
    tokens: data.Tokens
    seed: int

    def __call__(self, task: Task, steps: int | None, **decoding: Any) -> list[str]:
        """By sample.py's own loop, so that the figures are evaluate.py's."""
        results = self.captioner.run(task.rows, self.tokens, steps, seed=self.seed, rules=False, **decoding)
        return [result.caption for result in results]


class Study:
    """Each of the methods that PARTS names gives the rows of a table, whose title is its docstring."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        [records], folder = dataset.load(args, args.split)
        pairs = read(args.edits) if args.edits else [each for each in records if each.given not in ("", each.caption)]
        self.paths = find_photos(records + pairs, folder)
        present = [each for each in records + pairs if each.image_id in self.paths]
        if not present:
            raise cli.InputError(f"{folder}: it has none of the photos of {args.dataset}. See --images")

        self.models = []
        for checkpoint in args.checkpoint:
            captioner = sample.load(checkpoint, args.device, args.backbone_weights)
            tokens = dataset.features_of(present, folder, captioner.backbone, args.cache_dir)
            self.models.append(Model(str(checkpoint or "The bundled model"), captioner, tokens, args.seed))

        seen = set.intersection(*(set(model.tokens) for model in self.models))
        self.to_write = Task(*data.items([each for each in records if each.image_id in seen], editing=False))
        self.to_edit = Task(*data.items([each for each in pairs if each.image_id in seen], editing=True))
        self.steps = max(args.steps)
        self.extras, self.missing = extra_metrics.available(args.extras)

    def scores(self, task: Task, captions: list[str]) -> Row:
        scores: Row = evaluate.score(captions, task.references)
        photos = [self.paths[row.image_id] for row in task.rows]
        for name, metric in self.extras.items():
            scores[name] = f"{metric(captions, task.references, photos):.{4 if name == 'CLIP-Score' else 1}f}"
        return scores | {"A word twice, %": repeats(captions)}

    def edits(self) -> Iterator[Row]:
        """Table 1: editing Ref-Caps"""
        task = self.to_edit
        if not task.rows:
            return

        def row(model: str, way: str, captions: list[str], key: int | str = "") -> Row:
            beside = {"Gain over Ref-Caps": task.gain(captions, task.given()), "Paper's CIDEr": TABLE_1.get(key, "")}
            return {"Model": model, "": way} | self.scores(task, captions) | beside

        yield row("Ref-Caps", f"{len(task.rows)} rows", task.given(), "Ref-Caps") | {"Gain over Ref-Caps": ""}
        for model in self.models:
            for steps in self.args.steps:
                yield row(model.name, f"--steps {steps}", model(task, steps), steps)
            yield row(model.name, f"--steps {self.steps} --paced 0", model(task, self.steps, paced=0))
            photos = Task([Record(photo) for photo in dict.fromkeys(each.image_id for each in task.rows)], [])
            written = dict(zip([each.image_id for each in photos.rows], model(photos, None), strict=True))
            yield row(model.name, "written from scratch", [written[each.image_id] for each in task.rows])

    def other(self) -> Iterator[Row]:
        """Table 2: editing another model's captions"""
        for file in self.args.other:
            task = self.to_write.starting_from(self._captions_in(file))
            yield {"": file.stem} | self.scores(task, task.given()) | {"Paper's CIDEr": TABLE_2[0]}
            for model in self.models:
                edited = model(task, self.steps)
                ratios = [ratio(words(a), words(b)) for a, b in zip(edited, task.given(), strict=True)]
                more = {"Paper's CIDEr": TABLE_2[1], "Gain": task.gain(edited, task.given())}
                yield {"": f"+ {model.name}"} | self.scores(task, edited) | more | {"Ratio": float(np.mean(ratios))}

    def _captions_in(self, file: Path) -> list[str]:
        said = {photo_key(record.image_id): record.given for record in read(file)}
        absent = [row.image_id for row in self.to_write.rows if photo_key(row.image_id) not in said]
        if absent:
            raise cli.InputError(f"{file}: no caption for {cli.some(absent)}")
        return [said[photo_key(row.image_id)] for row in self.to_write.rows]

    def writing(self) -> Iterator[Row]:
        """Tables 3 and 4: writing from scratch"""
        task = self.to_write
        for model in self.models:
            written = model(task, 10)
            others = {
                "--steps 5": model(task, 5),
                "--steps 2": model(task, 2),
                "--paced 0": model(task, 10, paced=0),
                "--paced 0 --repeat 0": model(task, 10, paced=0, repeat=0),
            }
            papers = {"Gain over --steps 10": "", "Paper's CIDEr": f"{TABLE_3} on COCO-EE, {TABLE_4} on COCO"}
            yield {"Model": model.name, "": "--steps 10"} | self.scores(task, written) | papers
            for way, captions in others.items():
                gain = {"Gain over --steps 10": task.gain(captions, written)}
                yield {"Model": model.name, "": way} | self.scores(task, captions) | gain

    def lengths(self) -> Iterator[Row]:
        """Table 5: CIDEr by the number of starting words"""
        for model in self.models:
            row: Row = {"Words": model.name}
            for length in TABLE_5:
                row[str(length)] = float(self.to_write.cider(model(self.to_write, 10, length=length)).mean())
            yield row
        yield {"Words": "Paper"} | {str(length): cider for length, cider in TABLE_5.items()}

    def runs(self) -> Iterator[Row]:
        """Table 6, and any other ablation: each checkpoint's CIDEr, and its gain over the first"""
        if len(self.models) < 2:
            return
        first: dict[str, list[str]] = {}
        for model in self.models:
            mix = _mix(model.captioner.model.settings)
            row: Row = {"Model": model.name, "Noise": mix, "Paper's CIDEr": TABLE_6.get(mix, "")}
            for name, task, steps in ("Writing", self.to_write, None), ("Editing", self.to_edit, self.steps):
                if task.rows:
                    captions = model(task, steps)
                    row[name] = float(task.cider(captions).mean())
                    row[f"{name}'s gain"] = task.gain(captions, first[name]) if name in first else ""
                    first.setdefault(name, captions)
            yield row

    def control(self) -> Iterator[Row]:
        """Section 4.4: two control words from the first reference, outside the 15 commonest words"""
        task, rng = self.to_write, random.Random(0)
        common = dict(Counter(self.models[0].captioner.model.vocabulary.counts).most_common(15))
        rows = []
        for row, references in zip(*task, strict=True):
            pool = [word for word in words(references[0]) if word not in common]
            chosen = sorted(rng.sample(range(len(pool)), min(2, len(pool))))
            rows.append(replace(row, control=tuple(pool[i] for i in chosen)))
        controlled = Task(rows, [references[1:] or references for references in task.references])

        for model in self.models:
            for way, captions in ("without", model(task, 10)), ("with", model(controlled, 10)):
                pairs = [(list(row.control), words(caption)) for row, caption in zip(rows, captions, strict=True)]
                yield {
                    "Model": model.name,
                    "": way,
                    "CIDEr": float(task.cider(captions).mean()),
                    "CIDEr, other references": float(controlled.cider(captions).mean()),
                    "In order, %": percent(common_length(held, x) == len(held) for held, x in pairs),
                    "Together at one end, %": percent(held in (x[: len(held)], x[-len(held) :]) for held, x in pairs),
                }

    def damage(self) -> Iterator[Row]:
        """Figure 4: CIDEr of right captions with words replaced, by Levenshtein ratio. The paper gains at each"""
        rng = random.Random(0)
        clean = [words(references[0]) for references in self.to_write.references[: self.args.damaged]]
        task = Task(self.to_write.rows[: len(clean)], [[" ".join(x)] for x in clean])
        ratios = [tenths / 10 for tenths in range(9, -1, -1)]

        panels: dict[tuple[str, str], pictures.Lines] = {}
        for kind, fill in self._fillers(rng).items():
            damaged = []
            for kept in ratios:
                places = [rng.sample(range(len(x)), max(1, round(len(x) * (1 - kept)))) for x in clean]
                damaged.append(task.starting_from(" ".join(x) for x in fill(clean, places)))
            curves = {kind: [float(task.cider(each.given()).mean()) for each in damaged]}
            for model in self.models:
                curves[f"+ {model.name}"] = [float(task.cider(model(each, self.steps)).mean()) for each in damaged]
            panels["Levenshtein ratio", f"{kind}: CIDEr"] = {k: (ratios, y) for k, y in curves.items()}
            for name, ciders in curves.items():
                yield {"Ratio": name} | {str(kept): round(cider) for kept, cider in zip(ratios, ciders, strict=True)}
        self._draw("damage.png", panels)

    def _fillers(self, rng: random.Random) -> dict[str, Filler]:
        fillers = {"Random words": random_filler(list(self.models[0].captioner.model.vocabulary.counts), rng)}
        if self.args.dataset not in data.TOYS:  # a toy's model knows too few of BERT's words
            try:
                fillers["BERT's words"] = bert_filler()
            except (ImportError, OSError) as error:
                self.missing.append(f"BERT's words were not measured: {str(error).splitlines()[0][:120]}")
        return fillers

    def histogram(self) -> Iterator[Row]:
        """Figure 11: the percentage of rows at each Levenshtein ratio, to the nearest tenth"""
        if not self.args.histogram:
            return
        ratios = [ratio(words(row.given), words(row.caption)) for row in read(self.args.histogram)]
        tenths = [int(10 * value + 0.5) for value in ratios]
        shares = {i / 10: percent(tenth == i for tenth in tenths) for i in range(11)}
        self._draw("ratios.png", {("Levenshtein ratio", "% of rows"): {"": (list(shares), list(shares.values()))}})
        middle = {"From 0.4 to 0.6, unrounded": percent(0.4 <= value <= 0.6 for value in ratios)}
        yield {str(value): share for value, share in shares.items()} | middle

    def _draw(self, name: str, panels: dict[tuple[str, str], pictures.Lines]) -> None:
        with make_way(self.args.out_dir / name):
            pictures.save(pictures.plot(panels), self.args.out_dir / name)


PARTS = ["edits", "other", "writing", "lengths", "runs", "control", "damage", "histogram"]


def _mix(s: Noise) -> str:
    if s.beta == s.gamma == 0:
        return "β = γ = 0"
    if s.alpha >= s.beta == s.gamma:
        return "α = β = γ" if s.alpha == s.beta else "α > β = γ"
    return f"{s.alpha}, {s.beta}, {s.gamma}"


def random_filler(vocabulary: list[str], rng: random.Random) -> Filler:
    """Fills each place with any word that the caption doesn't hold."""

    def other_than(x: list[str]) -> str:
        drawn = rng.sample(vocabulary, min(9, len(vocabulary)))
        return rng.choice([word for word in drawn if word not in x] or ["?"])

    def fill(xs: list[list[str]], places: list[list[int]]) -> list[list[str]]:
        return [[other_than(x) if i in at else w for i, w in enumerate(x)] for x, at in zip(xs, places, strict=True)]

    return fill


def bert_filler() -> Filler:
    """Masks the places, and fills each with BERT's likeliest whole word that the caption doesn't hold."""
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    name = "google-bert/bert-base-uncased"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForMaskedLM.from_pretrained(name).eval()

    @torch.no_grad()
    def fill(xs: list[list[str]], places: list[list[int]]) -> list[list[str]]:
        filled = []
        for batch in cli.chunks(list(zip(xs, places, strict=True)), 20):
            masked = [" ".join("[MASK]" if i in at else w for i, w in enumerate(x)) + "." for x, at in batch]
            inputs = tokenizer(masked, padding=True, return_tensors="pt")
            logits = model.cls(model.bert(**inputs)[0][inputs.input_ids == tokenizer.mask_token_id])
            guesses = map(tokenizer.convert_ids_to_tokens, logits.topk(500).indices.tolist())  # for each mask in turn
            for x, at in batch:
                filled.append(list(x))
                for i in sorted(at):
                    filled[-1][i] = next(word for word in next(guesses) if word.isalpha() and word not in x)
        return filled

    return fill


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--split", choices=data.SPLITS, default="test")
    add("--checkpoint", metavar="FILE", type=Path, nargs="+", default=[None], help="default: the bundled model")
    add("--steps", metavar="N", type=int, nargs="+", default=[1, 2, 4, 5, 6], help="table 1's; others take the most")
    add("--edits", metavar="FILE", type=Path, help="rows to edit, in COCO-EE's layout; default: the data set's")
    add("--other", metavar="FILE", type=Path, nargs="+", default=[], help="COCO results, for table 2")
    add("--histogram", metavar="FILE", type=Path, help="rows in COCO-EE's layout, for figure 11")
    add("--damaged", metavar="N", type=int, default=300, help="captions at each ratio of figure 4")
    add("--extras", nargs="*", choices=extra_metrics.NAMES, help="add these metrics, or all three")
    add("--only", metavar="PART", nargs="+", choices=PARTS, default=PARTS, help=", ".join(PARTS))
    add("--out-dir", metavar="DIR", type=Path, default=Path("out/paper"), help="default: out/paper")
    add("--seed", metavar="N", type=int, default=0, help="of the starting words")
    add("--device", help="default: the best one present")
    add("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")
    args = parser.parse_args()
    if not args.dataset:
        parser.error("--dataset is required")
    if args.damaged < 2:
        parser.error("--damaged must be at least 2")
    args.extras = [] if args.extras is None else args.extras or extra_metrics.NAMES
    return args


def main() -> None:
    args = arguments()
    study = Study(args)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    tables = []
    for name in args.only:
        part = getattr(study, name)
        rows = list(part())
        if rows:
            tables.append(table(part.__doc__, rows))
            print(tables[-1], flush=True)
    for line in study.missing:
        cli.warn(line)
    with make_way(args.out_dir / "tables.md"), atomic(args.out_dir / "tables.md") as file:
        file.write_text("\n".join(tables + study.missing), "utf-8")


if __name__ == "__main__":
    cli.run(main)
