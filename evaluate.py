"""BLEU, ROUGE-L and CIDEr-D (paper, section 4.1), with the same values as pycocoevalcap and no Java.

    python evaluate.py --predictions out.json --references captions.json
    python evaluate.py --dataset coco_ee --checkpoint out/best.pt --task edit --steps 6
    python evaluate.py --dataset scenes --predictions new.json old.json    # is the gain real?

An item is one candidate caption with its references. From Python:

    score(["a dog runs", "a cat"], [["a dog runs fast", "the dog"], ["a cat sleeps"]])["CIDEr"]
"""

import argparse
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import data
from data import InputError
from noise import common_length

Words = list[str]
ORDERS = 1, 2, 3, 4  # the n of the n-grams


# The metrics


def ngrams(words: Words, n: int) -> Counter:
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def bleu(candidates: list[Words], references: list[list[Words]]) -> list[float]:
    """BLEU-1 to 4 (Papineni et al., 2002). BLEU-n is the geometric mean of the precisions of 1- to n-grams."""
    precisions = []
    for n in ORDERS:
        right = guessed = 0  # pooled over all items
        for candidate, many in zip(candidates, references, strict=True):
            allowed = [ngrams(reference, n) for reference in many]
            for gram, times in ngrams(candidate, n).items():
                right += min(times, max(each[gram] for each in allowed))  # at most as often as one reference has it
                guessed += times
        precisions.append((right + 1e-15) / (guessed + 1e-9))  # the two small terms are pycocoevalcap's

    # Saying little makes precision easy, so the candidates should be as long as the references closest in length.
    written = expected = 0
    for candidate, many in zip(candidates, references, strict=True):
        written += len(candidate)
        expected += min(sorted(map(len, many)), key=lambda length: abs(length - len(candidate)))
    brevity_penalty = 1.0 if written >= expected else math.exp(1 - expected / (written + 1e-15))
    return [brevity_penalty * math.prod(precisions[:n]) ** (1 / n) for n in ORDERS]


def rouge_l(candidate: Words, references: list[Words], beta: float = 1.2) -> float:
    """ROUGE-L (Lin, 2004) of one item: an F-measure of the longest common subsequence."""
    precision = recall = 0.0  # each is the best over the references, by itself
    for reference in references:
        common = common_length(candidate, reference)
        if common:
            precision = max(precision, common / len(candidate))
            recall = max(recall, common / len(reference))
    if not precision:
        return 0.0
    return (1 + beta**2) * precision * recall / (recall + beta**2 * precision)


def cider(candidates: list[Words], references: list[list[Words]], sigma: float = 6.0) -> np.ndarray:
    """CIDEr-D (Vedantam et al., 2015) of each item: how like its references the candidate is, in rare n-grams."""
    scores = np.zeros(len(candidates))
    for n in ORDERS:
        counted = [[ngrams(reference, n) for reference in many] for many in references]
        frequency = Counter(gram for many in counted for gram in set().union(*many))  # the items that have each n-gram
        for i, candidate in enumerate(candidates):
            ours = tf_idf(ngrams(candidate, n), frequency, len(candidates))
            for reference, counts in zip(references[i], counted[i], strict=True):
                theirs = tf_idf(counts, frequency, len(candidates))
                length_penalty = math.exp(-((len(candidate) - len(reference)) ** 2) / (2 * sigma**2))
                scores[i] += length_penalty * clipped_cosine(ours, theirs) / len(references[i])
    return 10 * scores / len(ORDERS)


def tf_idf(counts: Counter, frequency: Counter, items: int) -> dict[tuple, float]:
    """An n-gram weighs less, the more items have it in their references."""
    return {gram: times * math.log(items / frequency.get(gram, 1)) for gram, times in counts.items()}


def clipped_cosine(ours: dict[tuple, float], theirs: dict[tuple, float]) -> float:
    """Our weight is clipped to the reference's, so saying a good word twice gains nothing."""
    dot = sum(min(weight, theirs[gram]) * theirs[gram] for gram, weight in ours.items() if gram in theirs)
    return dot / (math.hypot(*ours.values()) * math.hypot(*theirs.values())) if dot else 0.0


def score(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The six scores of N predictions that each have their own references: times 100, as papers print them."""
    return scores_by_item(predictions, references)[0]


def scores_by_item(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[dict, dict]:
    """The scores of the whole, and each item's for the two metrics that are means over items."""
    if len(predictions) < 2:
        raise InputError(f"{len(predictions)} item: CIDEr weighs words by their rarity, so it needs two or more")
    if len(references) != len(predictions) or not all(references):
        raise ValueError("each prediction needs its own list of one reference or more")
    candidates = [tokenize(caption) for caption in predictions]
    truths = [list(map(tokenize, many)) for many in references]
    rouge = np.array(list(map(rouge_l, candidates, truths)))
    by_item = {"ROUGE_L": 100 * rouge, "CIDEr": 100 * cider(candidates, truths)}
    whole = {f"Bleu_{n}": 100 * value for n, value in enumerate(bleu(candidates, truths), 1)}
    return whole | {name: float(values.mean()) for name, values in by_item.items()}, by_item


def interval(values: np.ndarray, photos: Sequence[int | str]) -> tuple[float, float]:
    """The 95% interval of the items' mean, by bootstrap. Items of one photo are alike, so it draws whole photos."""
    _, photo_of = np.unique([str(photo) for photo in photos], return_inverse=True)
    sums, counts = np.bincount(photo_of, values), np.bincount(photo_of)
    rng = np.random.default_rng(0)
    means = []
    for _ in range(1000):
        drawn = rng.integers(len(sums), size=len(sums))
        means.append(sums[drawn].sum() / counts[drawn].sum())
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def distinct(samples: Sequence[Sequence[str]]) -> float:
    """The percentage of an item's samples that differ from each other, on average. A sample has one of each item."""
    return 100 * float(np.mean([len(set(captions)) / len(captions) for captions in zip(*samples, strict=True)]))


# Tokens: the Penn Treebank's, as far as captions need them. What no branch matches is punctuation, and is dropped.

CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)not\b|(?<=\b(?:gon|wan))na\b")
_BRANCHES = [
    r"[a-z]+(?= )",  # a plain word: first only for speed
    r"(?:[a-z]\.){2,}(?!\w)",  # u.s.
    r"[a-z]\.(?= )",  # an initial
    r"(?:mr|mrs|ms|dr|st|mt|jr|vs|etc|inc|co|ave)\.(?!\w)",
    r"n't\b|'(?:s|re|ve|ll|d|m|\d0s|em)\b|'n'",  # what CLITIC split off; '80s
    r"\d+(?:[.,:]\d+)+(?:-\w+)*",  # 3.5-inch
    r"\b[odl]'\w{2,}",  # o'clock
    r"\w+(?:(?:[-/]|\.(?=[a-z]))\w+)*",  # dog, t-shirt, black/white
    r"</?[a-z][\w:.-]*/?>",  # <start>
    r"[?!]{2,}",
    r"[^\w\s.,:;?!'\"`“”‘–—…-]",  # a symbol or a bracket
]
TOKEN = re.compile("|".join(_BRANCHES))
_TOKEN_WITH_MARKS = TOKEN.pattern.replace(r"\w+", rf"[\w{data.MARKS}\u200c\u200d]+")  # accents are part of their words
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(caption: str) -> list[str]:
    text, pattern = caption.lower(), TOKEN
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("’", "'")
        pattern = re.compile(_TOKEN_WITH_MARKS)  # `re` remembers it
    if "'" in text or "nn" in text:  # only then can it match, and it is slow
        text = CLITIC.sub(r" \g<0>", text)
    return [BRACKETS.get(token, token) for token in pattern.findall(text)]


# The command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--predictions", metavar="FILE", type=Path, nargs="+", help="captions to score; then any to compare with")
    add("--references", metavar="FILE", type=Path, help="their right captions; default: --dataset's")
    add("--task", choices=["copy", "edit", "generate"], help="default: edit where there are Ref-Caps")
    add("--json", action="store_true", help="print one unrounded object")
    add("--interval", action="store_true", help="add CIDEr's 95%% interval to it")


def report(
    photos: list[int | str],
    samples: list[list[str]],
    references: list[list[str]],
    baseline: list[str] | None,
    args: argparse.Namespace,
) -> dict[str, np.ndarray]:
    """Print the scores of a list of predictions or, with --samples, their mean over several. Gives each item's too."""
    tokens = sorted({token for caption in samples[0] for token in re.findall(r"</?\w+>|\[[A-Z]+\]", caption)})
    if tokens:
        data.warn(f"the predictions hold {' '.join(tokens[:5])}, which count as words, as they do in pycocoevalcap")
    wholes, by_items = zip(*(scores_by_item(predictions, references) for predictions in samples), strict=True)
    scores = {name: float(np.mean([whole[name] for whole in wholes])) for name in wholes[0]}
    by_item = {name: np.mean([each[name] for each in by_items], 0) for name in by_items[0]}
    if len(samples) > 1:
        scores["Distinct"] = distinct(samples)

    more = {}
    if args.interval or baseline or not args.json:
        more["CIDEr_low"], more["CIDEr_high"] = interval(by_item["CIDEr"], photos)
    if baseline:
        gains = by_item["CIDEr"] - scores_by_item(baseline, references)[1]["CIDEr"]  # how hard an item is cancels out
        more["CIDEr_gain"] = float(gains.mean())
        more["CIDEr_gain_low"], more["CIDEr_gain_high"] = interval(gains, photos)

    if args.json:
        print(json.dumps(scores | more))
        return by_item
    print("".join(f"{name:>9}" for name in scores))
    print("".join(f"{value:9.2f}" for value in scores.values()))
    print("CIDEr's 95% interval: {CIDEr_low:.2f} to {CIDEr_high:.2f}".format(**more))
    if baseline:
        gain = "{CIDEr_gain:+.2f}, with a 95% interval of {CIDEr_gain_low:+.2f} to {CIDEr_gain_high:+.2f}"
        print("Its gain over the second file:", gain.format(**more))
    return by_item


def baseline_of(files: list[dict[Any, str]]) -> list[str] | None:
    """Any second file's predictions, in the order of the first one's items."""
    if len(files) == 1:
        return None
    if len(files) > 2 or files[0].keys() != files[1].keys():
        raise InputError("to compare, --predictions takes two files that are about the same items")
    return [files[1][item] for item in files[0]]


def paired(predictions: list[data.Row], truths: list[data.Row]) -> tuple[dict[Any, str], list[list[str]]]:
    """The predictions by item, and their references: by sample_id where both sides have one, or else by photo."""
    by_row = all(row.sample_id is not None for row in predictions + truths)

    def key(row: data.Row) -> tuple[str, int | None]:
        return data.photo_key(row.image_id), row.sample_id if by_row else None

    references = defaultdict(list)
    for row in truths:
        references[key(row)].append(row.caption)
    for row in predictions:
        if key(row) not in references:
            raise InputError(f"no references for photo {row.image_id}")
    if len(set(map(key, predictions))) < len(predictions):
        raise InputError("two predictions are for one item")
    return {key(row): row.caption for row in predictions}, [references[key(row)] for row in predictions]


def by_task(args: argparse.Namespace) -> tuple[list[data.Row], list[list[str]], list[list[str]]]:
    """The items of --dataset, each sample's predictions for them, and their references."""
    import sample

    rows, folder = data.load(args, args.split)
    has_pairs = all(row.given for row in rows)
    task = args.task or ("edit" if has_pairs else "generate")
    if task != "generate" and not has_pairs:
        raise InputError(f"{args.dataset}: --task {task} needs a Ref-Cap and a GT-Cap in each row")
    if task == "copy":
        return rows, [[row.given for row in rows]], [[row.caption] for row in rows]

    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    options = sample.options_for(args, captioner.model.settings)
    rows, tokens = data.with_features(rows, folder, captioner.backbone, args.cache_dir)
    rows, references = data.items(rows, editing=task == "edit")
    seeds = range(args.seed, args.seed + args.samples)
    samples = [sample.captions_for(captioner.model, rows, tokens, options, args.steps, seed) for seed in seeds]
    return rows, samples, references


def main() -> None:
    import sample  # brings torch, which `score` does without

    parser = argparse.ArgumentParser(description="Score a file of captions, or a model on a data set.")
    data.add_arguments(parser)
    add_arguments(parser)
    sample.add_arguments(parser)
    add = parser.add_argument
    add("--split", choices=data.SPLITS, default="test", help="default: test")
    add("--save-predictions", metavar="FILE", type=Path, help="a new file for what was scored, as COCO results")
    args = data.parsed(parser)
    if not args.dataset and not (args.predictions and args.references):
        parser.error("give --dataset, or --predictions with --references or --dataset")
    if args.save_predictions and args.save_predictions.exists():
        raise InputError(f"{args.save_predictions}: it is there already. Remove it, or choose another name")

    baseline = None
    if args.predictions:
        truths = data.read(args.references) if args.references else data.load(args, args.split)[0]
        files = [data.read(file) for file in args.predictions]
        rows = files[0]
        samples = [[row.caption for row in rows]]
        references = paired(rows, truths)[1]
        baseline = baseline_of([paired(predictions, truths)[0] for predictions in files])
    else:
        rows, samples, references = by_task(args)
    report([row.image_id for row in rows], samples, references, baseline, args)
    if args.save_predictions:
        results = []
        for row, caption in zip(rows, samples[0], strict=True):
            results.append(dict(image_id=row.image_id, caption=caption, sample_id=row.sample_id))
        args.save_predictions.write_text(json.dumps(results))


if __name__ == "__main__":
    data.hand_over("evaluate")
    data.run(main)
