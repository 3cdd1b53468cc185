"""BLEU, ROUGE-L and CIDEr-D, with the same values as pycocoevalcap and no Java, and the scoring command.

python evaluate.py --predictions out.json --references captions.json
python evaluate.py --dataset coco_ee --checkpoint out/best.pt --task edit --steps 6
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import cli
import data
from cli import InputError, some, warn
from noise import common_length
from records import Record, file_name, photo_key, read

# Penn Treebank tokens, as far as captions need them. What no branch matches is punctuation, and is dropped.
CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)not\b|(?<=\b(?:gon|wan))na\b")
TOKEN = re.compile(
    r"(?:[a-z]\.){2,}(?!\w)|[a-z]\.(?= )|(?:mr|mrs|ms|dr|st|mt|jr|vs|etc|inc|co|ave)\.(?!\w)"
    r"|n't\b|'(?:s|re|ve|ll|d|m|\d0s|em)\b|'n'"
    r"|\d+(?:[.,:]\d+)+(?:-\w+)*|\b[odl]'\w{2,}|\w+(?:(?:[-/]|\.(?=[a-z]))\w+)*|[?!]{2,}|[^\w\s.,:;?!'\"`“”‘–—…-]"
)
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(caption: str) -> list[str]:
    text = caption.lower().replace("’", "'")
    if "'" in text or "nn" in text:
        text = CLITIC.sub(r" \g<0>", text)
    return [BRACKETS.get(token, token) for token in TOKEN.findall(text)]


def rouge_l(candidate: list[str], references: list[list[str]], beta: float = 1.2) -> float:
    common = [common_length(candidate, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(reference) for n, reference in zip(common, references, strict=True) if n)
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision)


def score(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The six scores, times 100, of N predictions that each have their own references."""
    N = len(predictions)
    if N < 2:
        raise InputError(f"{N} item to score: CIDEr weighs words by their rarity across items, so it needs two or more")
    candidates, truths = [tokenize(p) for p in predictions], [[tokenize(r) for r in many] for many in references]
    sentences = candidates + [truth for many in truths for truth in many]  # the N candidates, then all references
    item = np.array([*range(N), *(i for i, many in enumerate(truths) for _ in many)])  # that each sentence belongs to
    length = np.array([len(sentence) for sentence in sentences])
    numbers: dict[str, int] = {}
    word = np.array([numbers.setdefault(w, len(numbers)) for sentence in sentences for w in sentence], np.int64)
    owner = np.repeat(np.arange(len(sentences)), length)  # the sentence of each word

    pairs = list(zip(candidates, truths, strict=True))
    closest = sum(min((abs(len(truth) - len(c)), len(truth)) for truth in many)[1] for c, many in pairs)
    brevity = np.exp(min(0, 1 - (closest + 1e-9) / (length[:N].sum() + 1e-15)))
    scores, precisions, cosines, gram, G = {}, 1.0, np.zeros(len(sentences)), np.zeros_like(word), len(word) + 1
    for n in range(1, 5):
        last = word[n - 1 :]
        gram = np.unique(gram[: len(last)] * G + last, return_inverse=True)[1]  # numbers the n-gram at each word
        inside = owner[: len(last)] == owner[n - 1 :]
        keys, count = np.unique((owner[: len(last)] * G + gram)[inside], return_counts=True)
        sentence, g = np.divmod(keys, G)  # from here, one entry for each n-gram of each sentence
        slots, slot = np.unique(item[sentence] * G + g, return_inverse=True)  # one for each n-gram of each item
        guessed, allowed = np.zeros((2, len(slots)), np.int64)
        guessed[slot[sentence < N]] = count[sentence < N]
        np.maximum.at(allowed, slot[sentence >= N], count[sentence >= N])
        precisions *= (np.minimum(guessed, allowed).sum() + 1e-15) / (guessed.sum() + 1e-9)
        scores[f"Bleu_{n}"] = brevity * precisions ** (1 / n)

        idf = np.log(N / np.maximum(1, np.bincount(slots[allowed > 0] % G, minlength=G)))[g]
        norm = np.sqrt(np.bincount(sentence, (count * idf) ** 2, len(sentences)))
        dot = np.bincount(sentence, np.minimum(guessed[slot], count) * count * idf**2, len(sentences))
        cosines += dot / np.maximum(norm * norm[item], 1e-30)
    similarity = (cosines / 4 * np.exp(-((length - length[item]) ** 2) / 72))[N:]
    scores["ROUGE_L"] = np.mean([rouge_l(*pair) for pair in pairs])
    scores["CIDEr"] = 10 * np.mean(np.bincount(item[N:], similarity) / np.bincount(item[N:]))
    return {name: 100 * float(value) for name, value in scores.items()}


def match(predictions: list[Record], references: list[Record]) -> tuple[list[str], list[list[str]]]:
    """Pair predictions with their references: by sample_id where both sides have one, otherwise by photo."""
    by_row = all(record.sample_id is not None for record in predictions + references)

    def key(image_id: int | str, sample_id: object) -> str:
        return f"photo {photo_key(image_id)}" + (f", sample_id {sample_id}" if by_row else "")

    truths, said = defaultdict(list), {}
    for record in references:
        if record.caption:
            truths[key(record.image_id, record.sample_id)].append(record.caption)
    for record in predictions:
        if (name := key(record.image_id, record.sample_id)) not in truths:  # `--image FOLDER` writes paths
            name = key(file_name(record.image_id), record.sample_id)
        if name in said:
            raise InputError(f"two predictions for {name}")
        said[name] = record.caption
    if strays := [name for name in said if name not in truths]:
        raise InputError(f"no references for {some(strays)}")
    if len(said) < len(truths):
        warn(f"scoring the {len(said)} items that have a prediction, of {len(truths)} with references")
    return list(said.values()), [truths[name] for name in said]


def items(records: list[Record], task: str) -> tuple[list[Record], list[list[str]]]:
    """What a task is given, and the references of each: a row when editing, a photo when writing."""
    if task != "generate":
        return records, [[record.caption] for record in records]
    photos = defaultdict(list)
    for record in records:
        photos[photo_key(record.image_id)].append(record)
    return [Record(rows[0].image_id) for rows in photos.values()], [[r.caption for r in rs] for rs in photos.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a file of captions, or a model on a data set.")
    parser.add_argument("--predictions", metavar="FILE", type=Path, help="captions to score, against --references")
    parser.add_argument("--references", metavar="FILE", type=Path)
    data.add_arguments(parser)
    parser.add_argument("--split", choices=[*data.SPLITS, "dev"], help="default: test, or the whole of a caption file")
    parser.add_argument("--task", choices=["copy", "edit", "generate"], help="default: edit where there are Ref-Caps")
    cli.add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one unrounded object")
    args = parser.parse_args()
    if not (args.dataset or args.predictions and args.references):
        parser.error("give --dataset, or --predictions and --references")

    if args.predictions and args.references:
        predictions, references = read(args.predictions), read(args.references)
        try:
            scores = score(*match(predictions, references))
        except InputError as error:
            raise InputError(f"{args.predictions} against {args.references}: {error}") from error
    else:
        split = args.split or ("test" if args.dataset in (*data.SETS, "shapes") else None)
        [records], folder = data.load(args, "val" if split == "dev" else split)
        paired = any(record.given not in ("", record.caption) for record in records)
        task = args.task or ("edit" if paired else "generate")
        if task != "generate" and not paired:
            raise InputError(f"{args.dataset}: --task {task} needs a Ref-Cap and a GT-Cap in each row")
        rows, truths = items(records, task)
        if task == "copy":
            scores = score([row.given for row in rows], truths)
        else:
            import sample

            captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
            tokens = sample.features_of(rows, folder, captioner.backbone, args.cache_dir)
            kept = [i for i, row in enumerate(rows) if row.image_id in tokens]
            results = sample.run(captioner.model, [rows[i] for i in kept], tokens, args.steps, args.caution, args.seed)
            scores = score([result.caption for result in results], [truths[i] for i in kept])
    table = "".join(f"{name:>9}" for name in scores) + "\n" + "".join(f"{value:9.2f}" for value in scores.values())
    print(json.dumps(scores) if args.json else table)


if __name__ == "__main__":
    cli.run(main)
