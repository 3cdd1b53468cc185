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
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import data
from data import InputError, Row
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


# What is scored: what a model makes of a data set, or a file of predictions


class Answers(NamedTuple):
    source: str  # the model with its task and its steps, or the file
    rows: list[Row]  # one for each item
    references: list[list[str]]
    samples: list[list[str]]  # each has a prediction for every item


def from_task(args: argparse.Namespace) -> Answers:
    import sample

    rows, folder = data.load(args, args.split)
    args.task = task_for(args, rows)
    if args.task == "copy":
        return copied(captioned(rows))
    captioner = sample.Captioner.of(sample.checkpoint_for(args.checkpoint), args.device, args.backbone_weights)
    rows, tokens = data.with_features(captioned(rows), folder, captioner.backbone, args.cache_dir)
    return sampled(args, captioner.model, rows, tokens, sample.captions_for)


def task_for(args: argparse.Namespace, rows: list) -> str:
    has_pairs = any(row.given not in ("", row.caption) for row in rows)
    if args.task not in (None, "generate") and not has_pairs:
        raise InputError(f"{args.dataset}: --task {args.task} needs a Ref-Cap and a GT-Cap in each row")
    return args.task or ("edit" if has_pairs else "generate")


def copied(rows: list) -> Answers:
    """The paper's Ref-Caps row: the score of changing nothing."""
    return Answers("no model, task copy", *data.items(rows, editing=True), [[row.given for row in rows]])


def sampled(args: argparse.Namespace, model: Any, rows: list, tokens: data.Tokens, captions_for: Callable) -> Answers:
    import sample

    options = sample.decoding_for(args, model.settings)
    steps = args.steps or dict(generate=model.settings.T, edit=min(6, model.settings.T)).get(args.task)
    path = sample.checkpoint_for(args.checkpoint)
    source = f"{'the bundled model' if path == sample.BUNDLED else path}, task {args.task}"
    if not args.checkpoint:
        data.warn(f"scoring {source}")
    rows, references = data.items(rows, editing=args.task != "generate")
    samples = [captions_for(model, rows, tokens, options, steps, args.seed + n) for n in range(args.samples)]
    return Answers(f"{source}, {steps} steps" if steps else source, rows, references, samples)


def from_file(args: argparse.Namespace, file: Path) -> Answers:
    predictions = data.read(file)
    truths = data.read(args.references) if args.references else data.load(args, args.split)[0]
    if args.references and len({str(row.image_id).isdecimal() for row in predictions + truths}) > 1:
        data.needs_package("pairing file names with ids")  # in COCO's layout, the id 7 need not be 0007.jpg
    return paired(file, predictions, truths)


def paired(file: Path, predictions: list, truths: list) -> Answers:
    """The predictions with their references: by sample_id where both sides have one, or else by photo."""
    by_row = all(row.sample_id is not None for row in predictions + truths)

    def item_of(row: Row) -> str:
        return f"photo {data.photo_key(row.image_id)}" + (f", sample_id {row.sample_id}" if by_row else "")

    known = {item_of(row) for row in truths if row.caption.strip()}
    said: dict[str, dict[int, str]] = defaultdict(dict)  # each item's caption in each sample
    for row in predictions:
        if item_of(row) not in known:  # the package tries the ends of its path too
            raise data.NeedsPackage(f"{file}: no references for {item_of(row)}")
        if row.nth_sample in said[item_of(row)]:
            raise InputError(f"{file}: two predictions for {item_of(row)}")
        said[item_of(row)][row.nth_sample] = row.caption
    numbers = sorted({row.nth_sample for row in predictions})
    if len(predictions) < len(said) * len(numbers):
        raise InputError(f"{file}: some of its items lack a sample")
    if len(said) < len(known):
        data.warn(f"{file}: scoring the {len(said)} items that have a prediction, of {len(known)} with references")

    groups = defaultdict(list)
    for row in captioned(truths):
        if item_of(row) in said:
            groups[item_of(row)].append(row if by_row else replace(row, sample_id=None))
    references = [[row.caption for row in group] for group in groups.values()]
    samples = [[said[item][nth] for item in groups] for nth in numbers]
    return Answers(str(file), [group[0] for group in groups.values()], references, samples)


def captioned(rows: list) -> list:
    kept = [row for row in rows if row.caption.strip()]
    if len(kept) < len(rows):
        data.warn(f"left out {len(rows) - len(kept)} rows that have no caption to score against")
    return kept


def save(file: Path, answers: Answers) -> None:
    """As COCO results, with every sample, so that the file scores what was printed."""
    entries = []
    for nth, captions in enumerate(answers.samples):
        for row, caption in zip(answers.rows, captions, strict=True):
            entry = dict(image_id=row.image_id, caption=caption, sample_id=row.sample_id, nth_sample=nth or None)
            entries.append(json.dumps({key: value for key, value in entry.items() if value is not None}))
    file.write_text("[\n" + ",\n".join(entries) + "\n]\n")


# The command


def report(args: argparse.Namespace, answers: Answers, baseline: Answers | None = None) -> dict[str, np.ndarray]:
    """Print what was measured, and the scores. Gives each item's too."""
    scores, by_item = mean_scores(answers)
    photos = [row.image_id for row in answers.rows]
    title = f"{answers.source}, on {args.references or f'{args.dataset}, split {args.split}'}: {len(photos)} items"
    if len(answers.samples) > 1:
        title += f", mean of {len(answers.samples)} samples"
        scores["Distinct"] = distinct(answers.samples)
    table = [data.printable(title), "".join(f"{name:>9}" for name in scores)]
    table.append("".join(f"{value:9.2f}" for value in scores.values()))

    if args.interval or baseline or not args.json:
        low, high = interval(by_item["CIDEr"], photos)
        scores.update(CIDEr_low=low, CIDEr_high=high)
        table.append(f"CIDEr's 95% interval: {low:.2f} to {high:.2f}")
    if baseline:
        if baseline.rows != answers.rows:
            raise InputError("to compare, --predictions takes two files that are about the same items")
        gains = by_item["CIDEr"] - mean_scores(baseline)[1]["CIDEr"]  # how hard an item is cancels out
        low, high = interval(gains, photos)
        scores.update(CIDEr_gain=gains.mean(), CIDEr_gain_low=low, CIDEr_gain_high=high)
        gain = f"{gains.mean():+.2f}, with a 95% interval of {low:+.2f} to {high:+.2f}"
        table.append(f"Its gain over the second file: {gain}")
    if args.json:
        data.warn(title)
    print(json.dumps(scores) if args.json else "\n".join(table))
    return by_item


def mean_scores(answers: Answers) -> tuple[dict, dict]:
    """`scores_by_item`, averaged over the samples. What would get a score that means nothing is refused."""
    source, rows, references, samples = answers
    if len(rows) < 2 or not any(map(str.strip, samples[0])):
        raise InputError(f"{source}: holds too few captions. CIDEr needs two or more items")
    unspaced = sum(any(map(data.lacks_spaces, [one, *many])) for one, many in zip(samples[0], references, strict=True))
    message = f"{source}: {unspaced} of {len(rows)} items are in a script without spaces, such as Chinese or Thai"
    if unspaced > len(rows) / 2:
        raise InputError(f"{message}. The metrics count words: put spaces between them first")
    if unspaced:
        data.warn(message)
    tokens = sorted(set(re.findall(r"</?\w+>|\[[A-Z]+\]", " ".join(samples[0]))))
    if tokens:
        data.warn(f"{source}: {' '.join(tokens[:5])} count as words, as they do in pycocoevalcap")

    wholes, by_items = zip(*(scores_by_item(predictions, references) for predictions in samples), strict=True)
    scores = {name: float(np.mean([whole[name] for whole in wholes])) for name in wholes[0]}
    return scores, {name: np.mean([each[name] for each in by_items], 0) for name in by_items[0]}


def parser() -> argparse.ArgumentParser:
    usage = "--predictions FILE [FILE] --references FILE | --dataset NAME"
    parser = data.parser("Score a file of captions, or a model on a data set.", usage, "evaluate")
    add = parser.add_argument
    add("--predictions", metavar="FILE", type=Path, nargs="+", help="captions to score; then any to compare with")
    add("--references", metavar="FILE", type=Path, help="their right captions; default: --dataset's")
    data.add_arguments(parser)
    add("--split", metavar="NAME", help="train, val or test; default: test")
    add("--task", choices=["copy", "edit", "generate", "careful"], help="default: edit where there are Ref-Caps")
    add("--json", action="store_true", help="print one unrounded object")
    add("--interval", action="store_true", help="add CIDEr's 95%% interval to it")
    add("--save-predictions", metavar="FILE", type=Path, help="write what was scored, as COCO results")
    if "--predictions" not in sys.argv or parser.parse_known_args()[1]:
        import sample  # only now, as it brings torch, which scoring a file does without

        sample.add_arguments(parser)
    return parser


def arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = data.parsed(parser)
    if not (args.predictions if args.references else args.dataset) or len(args.predictions or []) > 2:
        parser.error("give --dataset, or one or two files of --predictions with --references or --dataset")
    return args


@data.door("decap.commands.evaluate")
def main() -> None:
    args = arguments(parser())
    args.split, output = args.split or "test", args.save_predictions
    if args.task == "careful" or args.split not in data.SPLITS:
        data.needs_package("--task careful" if args.task == "careful" else f"--split {args.split}")
    if output and (output.exists() or not output.parent.is_dir()):  # the package keeps a backup
        raise data.NeedsPackage(f"{output}: name a new file, in a folder that is there")

    answers = [from_file(args, file) for file in args.predictions] if args.predictions else [from_task(args)]
    report(args, *answers)
    if output:
        sources = [*data.sources(args), *filter(None, [args.references, *(args.predictions or [])])]
        with data.private(sources, output), data.atomic(output) as part:
            save(part, answers[0])


if __name__ == "__main__":
    data.run(main)
