"""evaluate.py beside the package: any caption files, any recipe, and the files that show its work."""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

import data
import evaluate
import sample
from decap import cli, dataset
from decap.cli import InputError, some, warn
from decap.english.text import lacks_spaces
from decap.files.guards import check_outputs, make_way, private_file
from decap.files.pairing import Item, items, pair
from decap.files.records import Record, files_read, find_photos, read
from decap.files.sheets import guard


def main() -> None:
    args = arguments()
    files = [_from_file(args, path) for path in args.predictions or []]
    samples = files[:1] or _from_task(args)
    scored = samples[0]
    try:
        _check_spaces(scored)
        baseline = evaluate.baseline_of(list(map(_by_item, files))) if files else None
        photos = [item.row.image_id for item in scored]
        predictions = [[item.prediction for item in each] for each in samples]
        by_item = evaluate.report(photos, predictions, [item.references for item in scored], baseline, args)
    except InputError as error:
        raise InputError(f"{some(args.predictions or [args.dataset])}: {error}") from error
    save(args, scored, by_item)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Score a file of captions, or a model on a data set.",
        usage="%(prog)s --predictions FILE [FILE] --references FILE | --dataset NAME [options]",
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
    )
    evaluate.add_arguments(parser)
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--split", choices=[*data.SPLITS, "dev"], help="default: test, or the whole of a caption file")
    sample.add_arguments(parser)
    cli.add_arguments(parser)
    add("--save-predictions", metavar="FILE", type=Path, help="write what was scored, as COCO results")
    add("--save-scores", metavar="FILE", type=Path, help="write a CSV of each item's scores, worst first")
    args = parser.parse_args()
    cli.check_decoding(vars(args))
    if not args.dataset and not (args.predictions and args.references):
        parser.error("give --dataset, or --predictions with --references or --dataset")
    if args.references and not args.predictions:
        warn("--references is used only with --predictions: scoring against --dataset")
    outputs = [path for path in (args.save_predictions, args.save_scores) if path]
    if outputs:
        check_outputs(outputs, _inputs(args))
    return args


def _check_spaces(scored: list[Item]) -> None:
    """The metrics count words, so to them a sentence without spaces is one word that nothing matches."""
    unspaced = []
    for item in scored:
        if any(map(lacks_spaces, [item.prediction, *item.references])):
            unspaced.append(item.row.image_id)
    message = (
        f"{len(unspaced)} of {len(scored)} items are in a script without spaces, such as Chinese or Thai"
        f" ({some(unspaced, 3)}). The metrics count words: put spaces between them first"
    )
    if len(unspaced) > len(scored) / 2:
        raise InputError(message)
    if unspaced:
        warn(message)


# The three sources of predictions


def _from_file(args: argparse.Namespace, path: Path) -> list[Item]:
    if args.references:
        predictions, references = _read_both(args, path, args.references)
    else:
        predictions, references = read(path), _dataset(args)[0]
    try:
        return pair(predictions, references)
    except InputError as error:
        raise InputError(f"{path} against {args.references or args.dataset}: {error}") from error


def _by_item(scored: list[Item]) -> dict[tuple, str]:
    return {(item.row.image_id, item.row.sample_id): item.prediction for item in scored}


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
    if not split and args.dataset in (*data.SETS, *data.TOYS):
        split = "test"
    [records], folder = dataset.load(args, split)
    captioned = [record for record in records if record.caption.strip()]
    if not captioned:
        raise InputError(f"{args.dataset}: holds no captions to score against")
    if len(captioned) < len(records):
        warn(f"{args.dataset}: left out {len(records) - len(captioned)} rows that have no caption to score against")
    return captioned, folder


def _from_task(args: argparse.Namespace) -> list[list[Item]]:
    """The items of each of --samples."""
    records, folder = _dataset(args)
    paired = any(record.given not in ("", record.caption) for record in records)
    task = args.task or ("edit" if paired else "generate")
    if task != "generate" and not paired:
        raise InputError(f"{args.dataset}: --task {task} needs a Ref-Cap and a GT-Cap in each row")
    rows, references = items(records, task)
    if task == "copy":
        return [[Item(row, row.given, many) for row, many in zip(rows, references, strict=True)]]

    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    tokens = dataset.features_of(rows, folder, captioner.backbone, args.cache_dir)
    kept = [i for i, row in enumerate(rows) if row.image_id in tokens]
    photos = find_photos(rows, folder) if task == "edit" else None  # for a careful edit's reader
    samples = []
    for seed in range(args.seed, args.seed + args.samples):
        options = cli.call_options(args) | dict(seed=seed, cache_dir=args.cache_dir, photos=photos)
        results = captioner.run([rows[i] for i in kept], tokens, **options)
        samples.append([Item(rows[i], each.caption, references[i]) for i, each in zip(kept, results, strict=True)])
    return samples


# Showing the work


def save(args: argparse.Namespace, scored: list[Item], by_item: dict[str, np.ndarray]) -> None:
    source = Path(args.predictions[0] if args.predictions else args.dataset)
    if args.save_predictions:
        with make_way(args.save_predictions, source), private_file(args.save_predictions, _caption_files(args)) as part:
            _save_predictions(part, scored)
    if args.save_scores:
        with make_way(args.save_scores, source), private_file(args.save_scores, _caption_files(args)) as part:
            _save_scores(part, scored, by_item)


def _save_predictions(path: Path, scored: list[Item]) -> None:
    entries = []
    for item in scored:
        row = item.row
        entry = {"image_id": row.image_id if row.id is None else row.id, "caption": item.prediction}
        if row.sample_id is not None:
            entry["sample_id"] = row.sample_id
        entries.append(json.dumps(entry))
    path.write_text("[\n" + ",\n".join(entries) + "\n]\n", "utf-8")


def _save_scores(path: Path, scored: list[Item], by_item: dict[str, np.ndarray]) -> None:
    most = max(len(item.references) for item in scored)
    header = ["image", "sample_id", "CIDEr", "ROUGE_L", "given", "prediction"]
    header += [f"reference_{n + 1}" for n in range(most)]
    cider, rouge = by_item["CIDEr"], by_item["ROUGE_L"]
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as sheet:
        writer = csv.writer(sheet)
        writer.writerow(header)
        for i in np.lexsort((rouge, cider)):  # by CIDEr, then by ROUGE-L
            item, row = scored[i], scored[i].row
            given = "" if row.given == row.caption else row.given  # a plain caption file has none
            cells = [row.image_id, row.sample_id, f"{cider[i]:.2f}", f"{rouge[i]:.2f}", given, item.prediction]
            cells += item.references + [""] * (most - len(item.references))
            writer.writerow(guard("" if cell is None else str(cell)) for cell in cells)


def _inputs(args: argparse.Namespace) -> list[Path]:
    """The files that may be read, other than photos."""
    inputs = list((cli.ROOT / "assets").glob("*.pt"))
    inputs += [Path(path) for path in (args.checkpoint, args.backbone_weights) if path]
    return inputs + _caption_files(args)


def _caption_files(args: argparse.Namespace) -> list[Path]:
    inputs = []
    caption_files = [*(args.predictions or []), args.references]
    if args.dataset in data.SETS:
        folder = args.data_dir or Path("data") / args.dataset
        inputs += [folder / data.SETS[args.dataset][0].format(split) for split in data.SPLITS]
        inputs += folder.glob("Flickr*8k.*.txt")
    elif args.dataset not in data.TOYS:
        caption_files.append(args.dataset)
    for path in filter(None, caption_files):
        inputs += files_read(Path(path))
    return inputs
