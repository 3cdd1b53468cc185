"""Score a file of captions, or a model on a data set. metrics.py has the metrics, and pairing.py finds the references.

python evaluate.py --predictions out.json --references captions.json
python evaluate.py --dataset coco_ee --checkpoint out/best.pt --task edit --steps 6 --save-scores worst.csv
"""

import argparse
import csv
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import data
from decap import cli, metrics
from decap.cli import InputError, atomic, some, warn
from decap.files.pairing import Item, items, pair
from decap.files.photo_ids import is_photo_name
from decap.files.records import Record, files_read, read

# Thai, Lao, Myanmar, Khmer, kana and Chinese characters.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")


# Scores


def score(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The six scores, times 100, of N predictions that each have their own references."""
    return _scores(predictions, references)[0]


def _scores(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[dict, dict]:
    """The scores of the whole, and each item's for the two metrics that are means over items."""
    if len(predictions) < 2:
        cause = "CIDEr weighs words by their rarity across items, so it needs two or more"
        raise InputError(f"{len(predictions)} item to score: {cause}")
    if len(references) != len(predictions) or not all(references):
        raise ValueError("each prediction needs its own list of one reference or more")
    corpus = metrics.Corpus(predictions, references)
    rouge = list(map(metrics.rouge_l, corpus.candidates, corpus.references))
    by_item = {"ROUGE_L": 100 * np.array(rouge), "CIDEr": 100 * metrics.cider(corpus)}
    whole = {f"Bleu_{n}": 100 * metrics.bleu(corpus, n) for n in (1, 2, 3, 4)}
    for name, values in by_item.items():
        whole[name] = float(values.mean())
    return whole, by_item


def _check_spaces(scored: list[Item]) -> None:
    """The metrics count words, so to them a sentence without spaces is one word that nothing matches."""
    unspaced = []
    for item in scored:
        if any(map(_is_unspaced, [item.prediction, *item.references])):
            unspaced.append(item.row.image_id)
    message = (
        f"{len(unspaced)} of {len(scored)} items are in a script without spaces, such as Chinese or Thai"
        f" ({some(unspaced, 3)}). The metrics count words: put spaces between them first"
    )
    if len(unspaced) > len(scored) / 2:
        raise InputError(message)
    if unspaced:
        warn(message)


def _is_unspaced(caption: str) -> bool:
    """Whether one unbroken run of such a script is a third of the caption, and longer than a word is likely to be."""
    if caption.isascii():
        return False
    longest = max(map(len, _UNSPACED.findall(caption)), default=0)
    if " " in caption.strip():
        return longest > max(12, len(caption) / 3)
    return longest > max(2, len(caption) / 3)


# The three sources of predictions


def _from_files(args: argparse.Namespace) -> list[Item]:
    if args.references:
        predictions, references = _read_both(args, args.predictions, args.references)
    else:
        predictions, references = read(args.predictions), _dataset(args)[0]
    try:
        return pair(predictions, references)
    except InputError as error:
        raise InputError(f"{args.predictions} against {args.references or args.dataset}: {error}") from error


def _read_both(args: argparse.Namespace, *paths: Path) -> list[list[Record]]:
    """--image-column and --caption-column hold for whichever of the two files has such columns."""
    columns = {name: getattr(args, name) for name in ("image_column", "caption_column") if getattr(args, name)}
    if not columns:
        return [read(path) for path in paths]
    found, errors = [], []
    for path in paths:
        try:
            found.append(read(path, **columns))
        except InputError as error:
            errors.append(error)
            if len(errors) == len(paths):
                raise
            found.append(read(path))
    return found


def _dataset(args: argparse.Namespace) -> tuple[list[Record], Path]:
    split = "val" if args.split == "dev" else args.split
    if not split and args.dataset in (*data.SETS, "shapes"):
        split = "test"
    [records], folder = data.load(args, split)
    captioned = [record for record in records if record.caption.strip()]
    if not captioned:
        raise InputError(f"{args.dataset}: holds no captions to score against")
    if len(captioned) < len(records):
        warn(f"{args.dataset}: left out {len(records) - len(captioned)} rows that have no caption to score against")
    return captioned, folder


def _from_task(args: argparse.Namespace) -> list[Item]:
    records, folder = _dataset(args)
    paired = any(record.given not in ("", record.caption) for record in records)
    task = args.task or ("edit" if paired else "generate")
    if task != "generate" and not paired:
        raise InputError(f"{args.dataset}: --task {task} needs a Ref-Cap and a GT-Cap in each row")
    rows, references = items(records, task)
    if task == "copy":
        return [Item(row, row.given, many) for row, many in zip(rows, references, strict=True)]

    import sample  # needs torch, which scoring a file doesn't

    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    tokens = data.features_of(rows, folder, captioner.backbone, args.cache_dir)
    kept = [i for i, row in enumerate(rows) if row.image_id in tokens]
    options = dict(steps=args.steps, caution=args.caution, seed=args.seed, cache_dir=args.cache_dir)
    results = captioner.run([rows[i] for i in kept], tokens, **options)
    return [Item(rows[i], result.caption, references[i]) for i, result in zip(kept, results, strict=True)]


# Showing the work


def _save_predictions(path: Path, scored: list[Item]) -> None:
    entries = []
    for item in scored:
        row = item.row
        entry = {"image_id": row.image_id if row.id is None else row.id, "caption": item.prediction}
        if row.sample_id is not None:
            entry["sample_id"] = row.sample_id
        entries.append(json.dumps(entry))
    with atomic(path) as part:
        part.write_text("[\n" + ",\n".join(entries) + "\n]\n", "utf-8")


def _save_scores(path: Path, scored: list[Item], by_item: dict[str, np.ndarray]) -> None:
    most = max(len(item.references) for item in scored)
    header = ["image", "sample_id", "CIDEr", "ROUGE_L", "given", "prediction"]
    header += [f"reference_{n + 1}" for n in range(most)]
    cider, rouge = by_item["CIDEr"], by_item["ROUGE_L"]
    with atomic(path) as part, part.open("w", encoding="utf-8-sig", errors="replace", newline="") as sheet:
        writer = csv.writer(sheet)
        writer.writerow(header)
        for i in np.lexsort((rouge, cider)):  # by CIDEr, then by ROUGE-L
            item, row = scored[i], scored[i].row
            given = "" if row.given == row.caption else row.given  # a plain caption file has none
            cells = [row.image_id, row.sample_id, f"{cider[i]:.2f}", f"{rouge[i]:.2f}", given, item.prediction]
            cells += item.references + [""] * (most - len(item.references))
            writer.writerow(map(_as_text, cells))


def _as_text(cell: object) -> str:
    """With a ' in front, where a spreadsheet would run it as a formula."""
    text = "" if cell is None else str(cell)
    return "'" + text if re.match(r"\s*[=+@-]|[\t\r]", text) else text


def _check_outputs(args: argparse.Namespace) -> None:
    outputs = [path for path in (args.save_predictions, args.save_scores) if path]
    if len(outputs) == 2 and _same_file(*outputs):
        raise InputError(f"{outputs[1]}: is named for two outputs, and one would overwrite the other")
    for output in outputs:
        if not output.parent.is_dir():
            raise InputError(f"{output}: there is no such folder")
        if not output.exists():
            continue
        if not output.is_file():
            raise InputError(f"{output}: is not a plain file. Name a file")
        if is_photo_name(output.name) or any(_same_file(output, path) for path in _inputs(args)):
            raise InputError(f"{output}: is an input, and would be overwritten")


def _inputs(args: argparse.Namespace) -> list[Path]:
    """The files that may be read, other than photos."""
    inputs = list((cli.ROOT / "assets").glob("*.pt"))
    inputs += [Path(path) for path in (args.checkpoint, args.backbone_weights) if path]
    caption_files = [args.predictions, args.references]
    if args.dataset in data.SETS:
        folder = args.data_dir or Path("data") / args.dataset
        inputs += [folder / data.SETS[args.dataset][0].format(split) for split in data.SPLITS]
        inputs += folder.glob("Flickr*8k.*.txt")
    elif args.dataset != "shapes":
        caption_files.append(args.dataset)
    for path in filter(None, caption_files):
        inputs += files_read(Path(path))
    return inputs


def _same_file(a: Path, b: Path) -> bool:
    if a.exists() and b.exists():
        return a.samefile(b)
    return os.path.realpath(a) == os.path.realpath(b)


# The command


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Score a file of captions, or a model on a data set.",
        usage="%(prog)s --predictions FILE --references FILE | --dataset NAME [options]",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    add = parser.add_argument
    add("--predictions", metavar="FILE", type=Path, help="captions to score, instead of a model's")
    add("--references", metavar="FILE", type=Path, help="their right captions; default: --dataset's")
    data.add_arguments(parser)
    add("--split", choices=[*data.SPLITS, "dev"], help="default: test, or the whole of a caption file")
    add("--task", choices=["copy", "edit", "generate"], help="default: edit where there are Ref-Caps")
    cli.add_model_arguments(parser)
    add("--json", action="store_true", help="print one unrounded object")
    add("--save-predictions", metavar="FILE", type=Path, help="write what was scored, as COCO results")
    add("--save-scores", metavar="FILE", type=Path, help="write a CSV of each item's scores, worst first")
    args = parser.parse_args()
    if not args.dataset and not (args.predictions and args.references):
        parser.error("give --dataset, or --predictions with --references or --dataset")
    if args.references and not args.predictions:
        warn("--references is used only with --predictions: scoring against --dataset")
    return args


def main() -> None:
    args = _arguments()
    _check_outputs(args)
    scored = _from_files(args) if args.predictions else _from_task(args)
    try:
        _check_spaces(scored)
        scores, by_item = _scores([item.prediction for item in scored], [item.references for item in scored])
    except InputError as error:
        raise InputError(f"{args.predictions or args.dataset}: {error}") from error

    if args.json:
        print(json.dumps(scores))
    else:
        print("".join(f"{name:>9}" for name in scores))
        print("".join(f"{value:9.2f}" for value in scores.values()))
    if args.save_predictions:
        _save_predictions(args.save_predictions, scored)
    if args.save_scores:
        _save_scores(args.save_scores, scored, by_item)


if __name__ == "__main__":
    cli.run(main)
