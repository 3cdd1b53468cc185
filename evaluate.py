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
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import data
from data import InputError
from noise import common_length

LONGEST_NGRAM = 4


def score(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The six scores of N predictions that each have their own references: times 100, as papers print them."""
    return scores_by_item(predictions, references)[0]


def scores_by_item(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[dict, dict]:
    """The scores of the whole, and each item's for the two metrics that are means over items."""
    if len(predictions) < 2:
        cause = "CIDEr weighs words by their rarity across items, so it needs two or more"
        raise InputError(f"{len(predictions)} item to score: {cause}")
    if len(references) != len(predictions) or not all(references):
        raise ValueError("each prediction needs its own list of one reference or more")
    corpus = Corpus(predictions, references)
    rouge = list(map(rouge_l, corpus.candidates, corpus.references))
    by_item = {"ROUGE_L": 100 * np.array(rouge), "CIDEr": 100 * cider(corpus)}
    whole = {f"Bleu_{n}": 100 * bleu(corpus, n) for n in (1, 2, 3, 4)}
    for name, values in by_item.items():
        whole[name] = float(values.mean())
    return whole, by_item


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


# The metrics


def bleu(corpus: "Corpus", n: int = LONGEST_NGRAM) -> float:
    """BLEU-n (Papineni et al., 2002): the geometric mean of the precisions of 1- to n-grams, pooled over all items."""
    product = 1.0
    for ngrams in corpus.ngrams[:n]:
        # A candidate's n-gram is right at most as often as any one reference has it.
        guessed = ngrams.candidates.times
        allowed = np.zeros_like(guessed)
        np.maximum.at(allowed, ngrams.in_candidate, ngrams.references.times[ngrams.in_reference])
        right = np.minimum(guessed, allowed)
        product *= (right.sum() + 1e-15) / (guessed.sum() + 1e-9)  # the two small terms are pycocoevalcap's
    return float(_brevity_penalty(corpus) * product ** (1 / n))


def _brevity_penalty(corpus: "Corpus") -> float:
    """Below 1 where the candidates are shorter, in all, than the references closest to them in length."""
    written = corpus.candidate_lengths.sum()
    gaps = abs(corpus.reference_lengths - corpus.candidate_lengths[corpus.item_of])
    order = np.lexsort((corpus.reference_lengths, gaps, corpus.item_of))  # by item; then the closest; then the shorter
    _, firsts = np.unique(corpus.item_of[order], return_index=True)
    expected = corpus.reference_lengths[order[firsts]].sum()
    if written >= expected:
        return 1.0
    return math.exp(1 - expected / (written + 1e-15))


def rouge_l(candidate: list[str], references: list[list[str]], beta: float = 1.2) -> float:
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


def cider(corpus: "Corpus", sigma: float = 6.0) -> np.ndarray:
    """CIDEr-D (Vedantam et al., 2015) of each item: how like its references the candidate is, in rare n-grams."""
    item_of = corpus.item_of
    similarity = np.zeros(len(item_of))  # of each reference to its candidate
    for ngrams in corpus.ngrams:
        similarity += _cosines(corpus, ngrams) / LONGEST_NGRAM
    gaps = corpus.reference_lengths - corpus.candidate_lengths[item_of]
    similarity *= np.exp(-(gaps**2) / (2 * sigma**2))
    return 10 * np.bincount(item_of, similarity) / np.bincount(item_of)  # the mean over an item's references


def _cosines(corpus: "Corpus", ngrams: "_Ngrams") -> np.ndarray:
    """Between each reference and its candidate, as vectors of TF-IDF weights."""
    candidates, references = ngrams.candidates, ngrams.references
    items, item_of = len(corpus.candidates), corpus.item_of

    # An n-gram weighs less, the more items have it in their references.
    holders = _tally(item_of[references.sentence], references.gram, ngrams.kinds)
    frequency = np.bincount(holders.gram, minlength=ngrams.kinds)
    rarity = np.log(items / np.maximum(frequency, 1))
    candidate_weights = candidates.times * rarity[candidates.gram]
    reference_weights = references.times * rarity[references.gram]

    # The candidate's weight is clipped to the reference's, so saying a good word twice gains nothing.
    ours = candidate_weights[ngrams.in_candidate]
    theirs = reference_weights[ngrams.in_reference]
    dots = np.bincount(references.sentence[ngrams.in_reference], np.minimum(ours, theirs) * theirs, len(item_of))

    candidate_norms = np.sqrt(np.bincount(candidates.sentence, candidate_weights**2, items))
    reference_norms = np.sqrt(np.bincount(references.sentence, reference_weights**2, len(item_of)))
    return dots / np.maximum(candidate_norms[item_of] * reference_norms, 1e-30)


# The count of n-grams that BLEU and CIDEr share. It is in arrays, as a Counter for each sentence is too slow.


class _Counts(NamedTuple):
    """A table, as its three columns: this sentence has this n-gram so many times. Both go by numbers."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray


class _Ngrams(NamedTuple):
    """The n-grams of one length."""

    candidates: _Counts
    references: _Counts
    kinds: int  # the n-grams' numbers are below this
    # Wherever a reference has an n-gram of its own candidate: the row in each of the two tables.
    in_candidate: np.ndarray
    in_reference: np.ndarray


class Corpus:
    """The items to score, as tokens, with their n-grams counted. Each item needs one reference or more."""

    def __init__(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        self.candidates = [tokenize(caption) for caption in candidates]
        self.references = [list(map(tokenize, many)) for many in references]
        all_references = list(chain.from_iterable(self.references))
        self.item_of = np.repeat(np.arange(len(candidates)), list(map(len, references)))  # of each reference
        self.candidate_lengths = np.array(list(map(len, self.candidates)))
        self.reference_lengths = np.array(list(map(len, all_references)))
        self.ngrams = [self._count(*found) for found in _occurrences(self.candidates + all_references)]

    def _count(self, sentence: np.ndarray, gram: np.ndarray, kinds: int) -> _Ngrams:
        items = len(self.candidates)
        ours = sentence < items  # the candidates come first
        candidates = _tally(sentence[ours], gram[ours], kinds)
        references = _tally(sentence[~ours] - items, gram[~ours], kinds)

        offered = candidates.sentence * kinds + candidates.gram  # sorted
        wanted = self.item_of[references.sentence] * kinds + references.gram
        row = np.searchsorted(offered, wanted)
        shared = np.append(offered, -1)[row] == wanted  # `row` may be one past the end
        return _Ngrams(candidates, references, kinds, row[shared], np.flatnonzero(shared))


def _tally(sentence: np.ndarray, gram: np.ndarray, kinds: int) -> _Counts:
    """How many times each (sentence, gram) occurs, in sorted order. The pair is packed into one number to sort it."""
    pairs, times = np.unique(sentence * kinds + gram, return_counts=True)
    return _Counts(pairs // kinds, pairs % kinds, times)


def _occurrences(sentences: list[list[str]]) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """For n = 1, 2 ...: the sentence and the number of every n-gram in the text, and a bound on those numbers."""
    text = list(chain.from_iterable(sentences))
    numbers = {word: i for i, word in enumerate(dict.fromkeys(text))}
    word = np.array([numbers[each] for each in text], np.int64)
    sentence = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))  # of each word
    yield sentence, word, len(numbers) + 1

    gram = word  # the number of the n-gram that starts at each word
    for n in range(2, LONGEST_NGRAM + 1):
        # An n-gram is a shorter one and the next word.
        distinct, gram = np.unique(gram[:-1] * len(numbers) + word[n - 1 :], return_inverse=True)
        first, last = sentence[: len(gram)], sentence[n - 1 :]
        within = first == last  # it doesn't run on into the next sentence
        yield first[within], gram[within], len(distinct) + 1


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
