"""What evaluate.py can't do by itself: any caption files, the careful edit, drafts, and a sheet of the scores."""

import argparse
import csv
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import data
import evaluate
from data import InputError, NeedsPackage
from decap import cli, dataset
from decap.files.guards import check_outputs, make_way, private_file
from decap.files.pairing import as_in_references
from decap.files.records import Record, files_read, find_photos, read
from decap.files.sheets import guard
from evaluate import Answers

SPLITS = {"train": "train", "val": "val", "dev": "val", "test": "test", "all": None}


def main() -> None:
    args = arguments()
    answers = [_from_file(args, file) for file in args.predictions] if args.predictions else [_from_task(args)]
    by_item = evaluate.report(args, *answers)
    source = Path(args.predictions[0] if args.predictions else args.dataset)
    sources = [*data.sources(args), *_caption_files(args), *filter(None, [args.images])]
    for output, save in (args.save_predictions, _save_predictions), (args.save_scores, _save_scores):
        if output:
            with make_way(output, source), private_file(output, sources) as part:
                save(part, answers[0], by_item)


def arguments() -> argparse.Namespace:
    parser = evaluate.parser()
    parser.epilog = "--dataset and --references take any caption file, of which --split also takes `all`."
    parser.add_argument("--save-scores", metavar="FILE", type=Path, help="write each item's scores as CSV, worst first")
    dataset.add_column_arguments(parser)
    cli.add_arguments(parser)
    args = evaluate.arguments(parser)

    cli.check_decoding(vars(args))
    if args.task != "careful" and (args.quick or args.caution != cli.CAUTION):
        raise InputError("--quick and --caution are for --task careful")
    if args.task == "careful" and vars(args).get("steps"):
        raise InputError("--steps is for --task edit: the careful edit takes as many as it needs")
    if args.split not in (None, *SPLITS):
        raise InputError(f"--split {args.split}: must be one of {', '.join(SPLITS)}")
    if _is_named(args.dataset):
        args.split = args.split or "test"
    outputs = [path for path in (args.save_predictions, args.save_scores) if path]
    if outputs:
        models = [Path(path) for path in map(vars(args).get, ("checkpoint", "backbone_weights")) if path]
        check_outputs(outputs, [Path("out/best.pt"), *data.ROOT.glob("assets/*.pt"), *models, *_caption_files(args)])
    return args


def _is_named(name: str) -> bool:
    return name in data.SETS or name in data.TOYS


def _caption_files(args: argparse.Namespace) -> list[Path]:
    given = [*(args.predictions or []), args.references, None if _is_named(args.dataset) else args.dataset]
    files = [file for path in given if path for file in files_read(Path(path))]
    return files + [path for path in data.sources(args) if path.is_file()]


# Where the predictions come from. The script is asked first, so that no flag of ours changes its figures.


def _from_file(args: argparse.Namespace, file: Path) -> Answers:
    columns = {name: getattr(args, name) for name in ("image_column", "caption_column") if getattr(args, name)}
    if not columns and (args.references or args.split in data.SPLITS):
        with suppress(NeedsPackage):
            return evaluate.from_file(args, file)
    args.split = args.split or "all"
    if args.references:
        predictions, references = _read_both(columns, file, args.references)
    else:
        predictions = read(file)
        [references], _ = dataset.load(args, SPLITS[args.split])
    with suppress(NeedsPackage):  # only the script's reader knows its samples
        if any(row.nth_sample for row in data.read(file)):
            predictions = [Record(**asdict(row)) for row in data.read(file)]
    return evaluate.paired(file, as_in_references(predictions, references), references)


def _read_both(columns: dict[str, Any], *paths: Path) -> list[list[Record]]:
    """--image-column and --caption-column hold for whichever of the two files has such columns."""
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


def _from_task(args: argparse.Namespace) -> Answers:
    is_plain = args.task != "careful" and args.drafts in (None, 1)
    if is_plain and args.split in data.SPLITS:
        with suppress(NeedsPackage):
            return evaluate.from_task(args)

    import sample  # needs torch, which scoring a file doesn't
    from model import load_checkpoint

    [records], folder = dataset.load(args, SPLITS[args.split or "all"])
    args.task = evaluate.task_for(args, records)
    if args.task == "copy":
        args.split = args.split or "all"
        return evaluate.copied(evaluate.captioned(records))

    path = sample.checkpoint_for(args.checkpoint)
    if not args.split:
        args.split = dataset.held_out_split(records, load_checkpoint(path)[1].get("trained_on", []))
        if args.split != "all":
            data.warn(f"{path} was trained on {args.dataset}: scoring its held-out photos. --split all takes them all")
            records = [record for record in records if record.split == args.split]
    captioner = sample.load(path, args.device, args.backbone_weights)
    records = evaluate.captioned(records)
    tokens = dataset.features_of(records, folder, captioner.backbone, args.cache_dir)
    records = [record for record in records if record.image_id in tokens]

    def captions_for(model: Any, rows: list, tokens: data.Tokens, options: Any, steps: int, seed: int) -> list[str]:
        photos = find_photos(rows, folder) if args.task == "careful" else None  # for the reader
        how = dict(cache_dir=args.cache_dir, options=options, quick=args.quick, photos=photos, rules=False)
        return [result.caption for result in captioner.run(rows, tokens, steps, args.caution, seed, **how)]

    return evaluate.sampled(args, captioner.model, records, tokens, sample.captions_for if is_plain else captions_for)


# Showing the work


def _save_predictions(path: Path, answers: Answers, by_item: dict[str, np.ndarray]) -> None:
    """COCO results hold the annotations' ids, and not their file names."""
    ids = [row.id if isinstance(row, Record) and row.id is not None else row.image_id for row in answers.rows]
    rows = [replace(row, image_id=image_id) for row, image_id in zip(answers.rows, ids, strict=True)]
    evaluate.save(path, answers._replace(rows=rows))


def _save_scores(path: Path, answers: Answers, by_item: dict[str, np.ndarray]) -> None:
    """With several samples, the scores are their means, and the prediction's cell has a line for each."""
    most = max(map(len, answers.references))
    header = ["image", "sample_id", "CIDEr", "ROUGE_L", "given", "prediction"]
    header += [f"reference_{n + 1}" for n in range(most)]
    cider, rouge = by_item["CIDEr"], by_item["ROUGE_L"]
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as sheet:
        writer = csv.writer(sheet)
        writer.writerow(header)
        for i in np.lexsort((rouge, cider)):  # by CIDEr, then by ROUGE-L
            row, references = answers.rows[i], answers.references[i]
            given = "" if row.given == row.caption else row.given  # a plain caption file has none
            said = "\n".join(captions[i] for captions in answers.samples)
            cells = [row.image_id, row.sample_id, f"{cider[i]:.2f}", f"{rouge[i]:.2f}", given, said]
            cells += references + [""] * (most - len(references))
            writer.writerow(guard("" if cell is None else str(cell)) for cell in cells)
