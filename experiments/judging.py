"""Score the careful edit beside a filter on SigLIP's score, on wrong captions and their right twins.

    python -m experiments.judging out/sets/*.json experiments/chat_captions.json --dataset coco --split val

The files are in COCO-EE's layout, as experiments/wrong_captions.py makes them: Ref-Cap is wrong, unless it is the same
as GT-Cap. Or their rows have `image`, `caption` and `wrong`, which may be null, and their photos lie beside them.
chat_captions.json is model-written and model-labelled, from COCO's photos. Tables go to standard output, and to
--out-dir with each caption's result.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import data
from decap import cli, dataset
from decap.english import text
from decap.english.text import words
from decap.files.records import Record, find_photos, read
from decap.result import MISMATCH, UNJUDGED, Result
from noise import REPLACE, apply

SWEEP = 0.2, 0.4, 0.6, 0.8, 0.9
WRONG_SHARE = 0.1  # of a data set's captions, for the share of edits that are right
BINS = 0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1  # narrow at the bottom, where most captions are
OTHER_PHOTO = "other_photo"  # the kind that has no one wrong word

Row = dict[str, Any]


class Caption(NamedTuple):
    image_id: int | str
    text: str


class Pair(NamedTuple):
    given: Caption
    right: Caption
    kind: str = ""
    one_word: bool = False

    @property
    def is_wrong(self) -> bool:
        return words(self.given.text) != words(self.right.text)


@dataclass
class Verdict:
    """What DECap and the filter make of one caption."""

    result: Result
    whole: float | None = None  # the filter's suspicion, which is minus the cosine of the photo and the text
    worst: float | None = None  # the same, of the sentence that fits least
    by_sentence: Sequence[float] = ()

    @property
    def suspicion(self) -> float:
        return self.result.suspicion or 0.0


Sets = dict[str, list[Pair]]
Verdicts = dict[Caption, Verdict]
Score = Callable[[Verdict], Any]
FILTERS: list[Score] = [lambda verdict: verdict.whole, lambda verdict: verdict.worst]


def auc(wrong: Sequence[float], right: Sequence[float]) -> float:
    """The chance that a wrong caption scores above a right one. A tie counts half."""
    ordered = np.sort(right)
    below = np.searchsorted(ordered, wrong, "left")
    not_above = np.searchsorted(ordered, wrong, "right")
    return float(np.mean(below + not_above) / (2 * len(right)))


def among_most_suspect(wrong: Sequence[float], right: Sequence[float]) -> int:
    """How many of the N wrong captions are among the N highest scores. A tie goes against them."""
    scored = [(-score, True) for score in wrong] + [(-score, False) for score in right]
    return sum(is_wrong for _, is_wrong in sorted(scored)[: len(wrong)])


def calibration(wrong: Sequence[float], right: Sequence[float], share: float) -> tuple[list[Row], float]:
    """The bins of suspicion and the expected calibration error in points, were `share` of all captions wrong."""
    suspicion = np.array([*wrong, *right])
    is_wrong = np.arange(len(suspicion)) < len(wrong)
    weight = np.where(is_wrong, share / len(wrong), (1 - share) / len(right))  # sums to 1
    bin_of = np.digitize(suspicion, BINS[1:-1])
    rows, error = [], 0.0
    for i in np.unique(bin_of):
        inside = bin_of == i
        mass = float(weight[inside].sum())
        said = 100 * float(np.average(suspicion[inside], weights=weight[inside]))
        found = 100 * float(np.average(is_wrong[inside], weights=weight[inside]))
        error += mass * abs(said - found)
        row = {"Suspicion": f"{BINS[i]} to {BINS[i + 1]}", "Captions": int(inside.sum()), "Weight, %": 100 * mass}
        rows.append(row | {"Mean suspicion, %": said, "Wrong, %": found})
    return rows, error


def wrong_places(wrong: list[str], right: list[str]) -> set[int]:
    """The words that differ from the right twin's, counted from 1. An "a" that only became "an" is not among them."""
    wrong = ["a" if word == "an" else word for word in wrong]
    right = ["a" if word == "an" else word for word in right]
    if len(wrong) == len(right):
        return {i + 1 for i in range(len(wrong)) if wrong[i] != right[i]}
    places: set[int] = set()
    for tag, start, end, _, _ in SequenceMatcher(None, wrong, right, autojunk=False).get_opcodes():
        if tag != "equal":
            places.update(range(start + 1, end + 1))
    return places


def takes_out(pair: Pair, edited: list[str]) -> bool:
    """Whether the edited caption is the wrong one less some words, among them all its wrong ones."""
    given = words(pair.given.text)
    wrong = {given[at - 1] for at in wrong_places(given, words(pair.right.text))} - text.FUNCTION_WORDS
    counts, left = Counter(given), Counter(edited)
    return (
        bool(wrong) and all(left[word] < counts[word] for word in wrong) and set(left - counts) <= text.FUNCTION_WORDS
    )


def at_caution(result: Result, caution: float) -> list[str]:
    """The words after those edits, made or offered, that are surer than this. A real run would also look again."""
    places: list[int | None] = list(range(1, len(result.start) + 1))  # where in `start` this pass's words stood
    made = {}
    for edits in result.offered or result.edits:
        for edit in edits:
            at = places[edit.at - 1] if edit.at else 0
            if edit.confidence > caution and at is not None:
                made[at] = edit._replace(at=at)
        places = apply(places, [edit._replace(word=None) for edit in edits if edit.op != REPLACE])
    return apply(result.start, list(made.values()))


def read_pairs(path: Path, split: str | None = None, count: int | None = None, seed: int = 0) -> list[Pair]:
    pairs = []
    try:
        for row in json.loads(path.read_bytes()):
            if "wrong" in row:
                photo = str(path.parent.resolve() / row["image"])
                row |= {"image_id": photo, "Ref-Cap": row["wrong"] or row["caption"], "GT-Cap": row["caption"]}
            given = Caption(row["image_id"], row["Ref-Cap"])
            right = Caption(row["image_id"], row["GT-Cap"])
            if not words(given.text) or not words(right.text):
                raise ValueError(f"a caption of {given.image_id} is empty")
            if split is None or row.get("split", split) == split:
                pairs.append(Pair(given, right, row.get("kind", ""), row.get("one_word", False)))
    except (ValueError, KeyError, TypeError) as error:
        raise cli.InputError(f"{path}: not a list of rows with image_id, Ref-Cap and GT-Cap ({error!r})") from error
    random.Random(seed).shuffle(pairs)
    return pairs[:count]


def _filter_scores(caption: Caption, photo: np.ndarray, vectors: dict[str, np.ndarray]) -> list[float]:
    photo = photo.astype(np.float32)
    photo /= np.linalg.norm(photo)
    return [-float(photo @ vectors[part]) for part in _parts(caption)]


def _parts(caption: Caption) -> list[str]:
    """The whole caption and then each sentence, as plain words."""
    x = words(caption.text)
    spans = [range(len(x)), *text.sentences(caption.text)]
    return [" ".join(x[span.start : span.stop]) for span in spans]


def judge_all(captioner: Any, sets: Sets, tokens: dict[Any, np.ndarray], cache_dir: Path, **options: Any) -> Verdicts:
    """Judge each distinct caption. The options are those of `Captioner.run`."""
    captions: list[Caption] = []
    for pairs in sets.values():
        for pair in pairs:
            captions += [pair.given, pair.right]
    captions = sorted(set(captions), key=str)  # a photo's captions go together, and share the reader's look at it
    rows = [Record(caption.image_id, given=caption.text) for caption in captions]
    results = captioner.run(rows, tokens, cache_dir=cache_dir, **options)
    verdicts = dict(zip(captions, map(Verdict, results), strict=True))
    if not captioner.backbone.has_text:
        cli.warn("this backbone has no text tower, so the filter is left out")
        return verdicts

    texts = sorted({part for caption in captions for part in _parts(caption)})
    vectors = dict(zip(texts, np.asarray(captioner.backbone.embed(texts, cache_dir)), strict=True))
    for caption, verdict in verdicts.items():
        verdict.whole, *verdict.by_sentence = _filter_scores(caption, tokens[caption.image_id][0], vectors)
        verdict.worst = max(verdict.by_sentence)
    return verdicts


def _percent(truths: Iterable[bool]) -> float:
    return 100 * float(np.mean(list(truths)))


def _wrong(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.is_wrong]


def _rights(pairs: list[Pair]) -> list[Caption]:
    """One that has several wrong twins counts once."""
    return list(dict.fromkeys(pair.right for pair in pairs))


def _mostly_right(pairs: list[Pair]) -> bool:
    return len(_wrong(pairs)) < len(pairs) / 2


def _kinds(pairs: list[Pair]) -> Sets:
    """A file's rows: all of them, then those that a target names, then each kind of error."""
    groups = {"all": pairs}
    kinds = sorted({pair.kind for pair in _wrong(pairs)})
    if len(kinds) == 1 or _mostly_right(pairs):
        return groups
    groups["one word: object or attribute"] = [
        pair for pair in pairs if pair.one_word and pair.kind in ("replace_obj", "replace_att")
    ]
    for kind in {"long", OTHER_PHOTO}.intersection(kinds):
        groups[f"all but {kind}"] = [pair for pair in pairs if pair.kind != kind]
    for kind in kinds:
        groups[f"kind: {kind}"] = [pair for pair in pairs if pair.kind == kind]
    return {name: group for name, group in groups.items() if group}


def _compare(measure: Callable, wrong: list[Verdict], right: list[Verdict]) -> tuple[Any, Any]:
    """A measure of DECap's ranking, and of the filter's, which gets the better of its two ways to score a set."""

    def measured(score: Score) -> Any:
        return measure(list(map(score, wrong)), list(map(score, right)))

    ours = measured(lambda verdict: verdict.suspicion)
    return ours, "" if wrong[0].whole is None else max(map(measured, FILTERS))


def _points_at_the_error(pair: Pair, result: Result) -> bool:
    if not result.doubts:
        return False
    most = max(result.doubts, key=lambda doubt: doubt.suspicion)
    return most.at in wrong_places(words(pair.given.text), words(pair.right.text))


def _fixed(pairs: list[Pair], verdicts: Verdicts, edited: Callable[[Verdict], list[str]]) -> float:
    return _percent(edited(verdicts[pair.given]) == words(pair.right.text) for pair in _wrong(pairs))


def _harmed(pairs: list[Pair], verdicts: Verdicts, edited: Callable[[Verdict], list[str]]) -> float:
    return _percent(edited(verdicts[right]) != words(right.text) for right in _rights(pairs))


def _as_run(verdict: Verdict) -> list[str]:
    return words(verdict.result.caption)


def _offered(verdict: Verdict) -> list[str]:
    result = verdict.result
    return words(result.proposal if result.proposal and result.status != MISMATCH else result.caption)


def _puts_right(pair: Pair, edited: list[str]) -> bool:
    return edited == words(pair.right.text) or (pair.kind != OTHER_PHOTO and takes_out(pair, edited))


def _exact_share(pairs: list[Pair], verdicts: Verdicts) -> float | str:
    """Of the captions that are changed, were WRONG_SHARE of all wrong. Another true word counts as a miss."""
    tried = _percent(_as_run(verdicts[pair.given]) != words(pair.given.text) for pair in _wrong(pairs))
    changed = WRONG_SHARE * tried + (1 - WRONG_SHARE) * _harmed(pairs, verdicts, _as_run)
    return 100 * WRONG_SHARE * _fixed(pairs, verdicts, _as_run) / changed if changed else ""


def scores(pairs: list[Pair], verdicts: Verdicts) -> Row:
    errors = _wrong(pairs)
    wrong = [verdicts[pair.given] for pair in errors]
    right = [verdicts[caption] for caption in _rights(pairs)]
    row: Row = {"Wrong": len(wrong), "Right": len(right)}
    row["Right changed, %"] = _harmed(pairs, verdicts, _as_run)
    row["Right with an offer, %"] = _percent(bool(verdict.result.offered) for verdict in right)
    row["Right `mismatch`, %"] = _percent(verdict.result.status == MISMATCH for verdict in right)
    row["Right `unjudged`, %"] = _percent(verdict.result.status == UNJUDGED for verdict in right)
    of_errors: Row = dict.fromkeys(["AUC", "The filter's", "Wrong `mismatch`, %", "Points at the word, %"], "")
    of_errors |= dict.fromkeys(
        ["Restored, %", "Or offered, %", "Exact edits, %", "Put right, %", "Or so offered, %"], ""
    )
    if errors:
        auc_of_both = _compare(auc, wrong, right)
        of_errors["AUC"], of_errors["The filter's"] = (value and f"{value:.3f}" for value in auc_of_both)
        of_errors["Wrong `mismatch`, %"] = _percent(verdict.result.status == MISMATCH for verdict in wrong)
    if any(pair.kind != OTHER_PHOTO for pair in errors):
        of_errors["Points at the word, %"] = _percent(_points_at_the_error(p, verdicts[p.given].result) for p in errors)
        of_errors["Restored, %"] = _fixed(pairs, verdicts, _as_run)
        of_errors["Or offered, %"] = _percent(
            words(p.right.text) in (_as_run(verdicts[p.given]), _offered(verdicts[p.given])) for p in errors
        )
        of_errors["Exact edits, %"] = _exact_share(pairs, verdicts)
        made = [_puts_right(p, _as_run(verdicts[p.given])) for p in errors]
        offered = [_puts_right(p, _offered(verdicts[p.given])) for p in errors]
        of_errors["Put right, %"] = _percent(made)
        of_errors["Or so offered, %"] = _percent(map(any, zip(made, offered, strict=True)))
    return row | of_errors


def _most_suspect(name: str, pairs: list[Pair], verdicts: Verdicts) -> Row:
    wrong = [verdicts[pair.given] for pair in pairs if pair.is_wrong]
    right = [verdicts[pair.given] for pair in pairs if not pair.is_wrong]
    row: Row = {"Set": name, "Captions": len(pairs), "Wrong (N)": len(wrong)}
    row["DECap"], row["The filter"] = _compare(among_most_suspect, wrong, right)
    return row


def _editable(sets: Sets) -> Sets:
    """The sets without other photos' captions, which no careful edit restores."""
    editable = {}
    for name, pairs in sets.items():
        pairs = [pair for pair in pairs if pair.kind != OTHER_PHOTO]
        if _wrong(pairs):
            editable[name] = pairs
    return editable


def _at_level(caution: float, verdict: Verdict) -> list[str]:
    return at_caution(verdict.result, caution)


def tables(
    sets: Sets, verdicts: Verdicts, caution: float, sweep: Sequence[float], share: float
) -> Iterator[tuple[str, list[Row]]]:
    rows = []
    for name, pairs in sets.items():
        for kind, group in _kinds(pairs).items():
            rows.append({"Set": name, "Rows": kind} | scores(group, verdicts))
    yield f"The careful edit at --caution {caution:g}", rows

    rows = [
        _most_suspect(name, pairs, verdicts) for name, pairs in sets.items() if _wrong(pairs) and _mostly_right(pairs)
    ]
    if rows:
        yield "Wrong captions among the N most suspect", rows

    editable = _editable(sets)
    if not editable:
        return
    pooled = [pair for pairs in editable.values() for pair in pairs]
    wrong = [verdicts[caption].suspicion for caption in dict.fromkeys(pair.given for pair in _wrong(pooled))]
    right = [verdicts[caption].suspicion for caption in dict.fromkeys(pair.right for pair in pooled)]
    rows, error = calibration(wrong, right, share)
    yield f"Calibration on {', '.join(editable)}, were {share:.0%} of captions wrong: ECE {error:.1f} points", rows

    rows = []
    for level in sorted({caution, *sweep}):
        edited = _as_run if level == caution else partial(_at_level, level)
        row: Row = {"Caution": f"{level:g}"}
        for name, pairs in editable.items():
            row[name] = f"{_fixed(pairs, verdicts, edited):.1f} / {_harmed(pairs, verdicts, edited):.1f}"
        rows.append(row)
    yield "Wrong captions restored / right ones harmed, %", rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `judged` reads."""
    dataset.add_arguments(parser)
    add = parser.add_argument
    add("--checkpoint", type=Path, default=cli.BUNDLED, help="default: the bundled model")
    add("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")
    add("--device", help="default: the best one present")
    add("--caution", metavar="P", type=float, default=cli.CAUTION)
    add("--quick", action="store_true", help="the judge alone")
    add("--alone", action="store_true", help="the reader alone")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("files", metavar="FILE", type=Path, nargs="+")
    add_arguments(parser)
    add("--split", choices=data.SPLITS, help="of the rows that name a split, keep only this one's")
    add("--count", metavar="N", type=int, help="at most so many rows of each file, drawn by --seed")
    add("--seed", metavar="N", type=int, default=0)
    add("--kind", nargs="+", help="only the rows of these kinds")
    add("--but", metavar="FILE", type=Path, help="leave out this sheet's photos, such as those that fitted the reader")
    add("--sweep", metavar="P", type=float, nargs="*", default=SWEEP, help="other cautions to give figures for")
    add("--wrong-share", metavar="P", type=float, default=0.5, help="of captions, for the calibration (0.5)")
    add("--out-dir", metavar="DIR", type=Path, default=Path("out/judging"), help="default: out/judging")
    args = parser.parse_args()
    if not args.dataset and not args.images:
        parser.error("name the photos with --images or --dataset")
    if args.count is not None and args.count < 1:
        parser.error("--count must be 1 or more")
    if not all(0 <= level <= 1 for level in args.sweep):
        parser.error("--sweep takes values from 0 to 1")
    if not 0 < args.wrong_share < 1:
        parser.error("--wrong-share must be between 0 and 1")
    return args


def judged(args: argparse.Namespace, sets: Sets, but: Path | None = None) -> Verdicts:
    """Run the command's model on the sets. They lose the rows without a photo, and those of `but`'s photos."""
    import sample  # needs torch, which the arithmetic above doesn't

    folder = args.images or dataset.load(args, None)[1]
    left_out = {Path(str(record.image_id)).parts[-2:] for record in (read(but) if but else [])}
    photos = find_photos([Record(pair.given.image_id) for pairs in sets.values() for pair in pairs], folder)
    photos = {image_id: path for image_id, path in photos.items() if path.parts[-2:] not in left_out}
    captioner = sample.load(args.checkpoint, args.device, args.backbone_weights)
    if args.alone:
        captioner.model.judge = None
    if captioner.reads(quick=args.quick):
        from experiments.remembering import Remembering

        captioner.reader = Remembering(captioner.reader, args.cache_dir)
    tokens = dataset.features_of(list(map(Record, photos)), folder, captioner.backbone, args.cache_dir)
    for name, pairs in sets.items():
        sets[name] = [pair for pair in pairs if pair.given.image_id in tokens]
        if not sets[name]:
            raise cli.InputError(f"{name}: none of the chosen rows has a photo in {folder}")
    return judge_all(captioner, sets, tokens, args.cache_dir, caution=args.caution, quick=args.quick, photos=photos)


def main() -> None:
    args = _arguments()
    stems = [path.stem for path in args.files]
    sets: Sets = {}
    for path in args.files:
        name = path.stem if stems.count(path.stem) == 1 else str(path)
        pairs = read_pairs(path, args.split, args.count, args.seed)
        sets[name] = [pair for pair in pairs if not args.kind or pair.kind in args.kind]
    args.out_dir.mkdir(parents=True, exist_ok=True)
    verdicts = judged(args, sets, args.but)

    from experiments.paper import table

    parts = tables(sets, verdicts, args.caution, args.sweep, args.wrong_share)
    report = "\n".join(table(title, rows) for title, rows in parts)
    print(report, flush=True)
    (args.out_dir / "tables.md").write_text(report, "utf-8")
    with (args.out_dir / "results.jsonl").open("w", encoding="utf-8") as file:
        for caption, verdict in verdicts.items():
            print(json.dumps(caption._asdict() | asdict(verdict.result), default=float), file=file)


if __name__ == "__main__":
    cli.run(main)
