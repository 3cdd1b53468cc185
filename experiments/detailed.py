"""Score the careful edit on detailed captions that vision-language models wrote, with the objects that they invented.

    python -m experiments.detailed labelled_val.json --images photos/

The file is a list of rows with `image_id`, `caption`, `absent` (objects that it names and the photo lacks, as it spells
them) and `present` (COCO's classes that the photo has). Only objects that a caption asserts count: not those that it
denies or supposes. Wrong captions with right twins go to experiments/judging.py instead.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from decap import cli
from decap.english.claims import marks
from decap.english.forms import plural
from decap.english.text import sentences, words
from decap.result import MISMATCH, UNJUDGED, Result
from experiments.judging import Caption, Row, Verdict, add_arguments, auc, judged
from experiments.judging import Pair as Twins
from noise import apply

OTHER_NAMES = {  # by which a caption may call one of COCO's classes
    "person": "man, woman, boy, girl, child, lady, player, skier, snowboarder, surfer, passenger, rider",
    "dining table": "table, desk",
    "airplane": "plane, jet",
    "bicycle": "bike",
    "couch": "sofa",
    "tv": "television, monitor",
    "laptop": "computer",
    "oven": "stove",
    "refrigerator": "fridge",
    "cup": "mug",
    "cell phone": "phone",
    "sports ball": "ball",
    "potted plant": "plant",
    "skis": "ski",
}


class Mention(NamedTuple):
    """One object of one caption."""

    is_absent: bool
    places: set[int]  # of the words that assert it, from 1


@dataclass
class Case:
    caption: Caption
    mentions: list[Mention]

    @property
    def absent_places(self) -> set[int]:
        return {at for mention in self.mentions if mention.is_absent for at in mention.places}


def _places(names: Sequence[str], x: list[str], aside: set[int]) -> set[int]:
    places: set[int] = set()
    for name in names:
        *first, last = name.split()
        for spelling in [*first, last], [*first, plural(last)], [*first, last + "'s"]:
            for i in range(len(x)):
                if x[i : i + len(spelling)] == spelling:
                    places.update(range(i + 1, i + len(spelling) + 1))
    return places - aside


def case_of(row: dict[str, Any]) -> Case:
    x = words(row["caption"])
    aside = set(marks(row["caption"]).aside)
    absent = [_places([name], x, aside) for name in dict.fromkeys(row["absent"])]
    taken = aside.union(*absent)
    present = [
        _places([name, *filter(None, OTHER_NAMES.get(name, "").split(", "))], x, taken) for name in row["present"]
    ]
    mentions = [Mention(True, places) for places in absent] + [Mention(False, places) for places in present]
    return Case(Caption(row["image_id"], row["caption"]), [mention for mention in mentions if mention.places])


def read_cases(path: Path) -> list[Case]:
    try:
        return [case_of(row) for row in json.loads(path.read_bytes())]
    except (ValueError, KeyError, TypeError) as error:
        columns = "image_id, caption, absent and present"
        raise cli.InputError(f"{path}: not a list of rows with {columns} ({error!r})") from error


def _suspicion(mention: Mention, result: Result) -> float:
    """As a user sees it: a word that isn't listed counts as 0."""
    return max((doubt.suspicion for doubt in result.doubts if doubt.at in mention.places), default=0.0)


def _filter_score(mention: Mention, caption: Caption, verdict: Verdict) -> float:
    """Of the least fitting sentence that asserts it."""
    scored = zip(sentences(caption.text), verdict.by_sentence, strict=True)
    return max(score for span, score in scored if any(at - 1 in span for at in mention.places))


def _points_at_an_absent_object(case: Case, result: Result) -> bool:
    return bool(result.doubts) and max(result.doubts, key=lambda doubt: doubt.suspicion).at in case.absent_places


def _takes_one_out(case: Case, result: Result, offered: bool = False) -> bool:
    """Whether every assertion of some absent object has lost a word."""
    left: list[Any] = list(range(1, len(result.start) + 1))
    for edits in result.offered if offered and result.offered else result.edits:
        left = apply(left, edits)
    for mention in case.mentions:
        spelled = [result.start[at - 1] for at in mention.places if at in left]
        if mention.is_absent and set(spelled) != {result.start[at - 1] for at in mention.places}:
            return True
    return False


def _percent(truths: list[bool]) -> str:
    return f"{100 * np.mean(truths):.0f}% ({sum(truths)} of {len(truths)})"


def scores(cases: list[Case], verdicts: dict[Caption, Verdict]) -> list[Row]:
    wrong = [case for case in cases if case.absent_places]
    right = [case for case in cases if not case.absent_places]
    objects = [(mention, case.caption) for case in cases for mention in case.mentions]
    if not wrong or not right or all(mention.is_absent for mention, _ in objects):
        raise cli.InputError("it needs captions with an absent object and without one, and an object that is present")
    results = {caption: verdict.result for caption, verdict in verdicts.items()}

    def of_objects(values: list[float]) -> str:
        scored = list(zip(objects, values, strict=True))
        absent = [value for (mention, _), value in scored if mention.is_absent]
        present = [value for (mention, _), value in scored if not mention.is_absent]
        return f"{auc(absent, present):.2f} ({len(absent)} against {len(present)})"

    def of_captions(values: dict[Caption, Any]) -> str:
        return f"{auc([values[case.caption] for case in wrong], [values[case.caption] for case in right]):.2f}"

    by_object = {"Measure": "AUC of absent against present objects"}
    by_object["DECap"] = of_objects([_suspicion(mention, results[caption]) for mention, caption in objects])
    by_caption = {"Measure": "AUC of captions with an absent object against the others"}
    by_caption["DECap"] = of_captions({caption: verdict.suspicion for caption, verdict in verdicts.items()})
    if all(verdict.by_sentence for verdict in verdicts.values()):
        by_object["The filter"] = of_objects([_filter_score(*found, verdicts[found[1]]) for found in objects])
        by_caption["The filter"] = of_captions({caption: verdict.worst for caption, verdict in verdicts.items()})
    by_caption["Length alone"] = of_captions({caption: len(words(caption.text)) for caption in verdicts})

    shares = {
        "The most doubted word is an absent object": [
            _points_at_an_absent_object(c, results[c.caption]) for c in wrong
        ],
        "An absent object is taken out": [_takes_one_out(case, results[case.caption]) for case in wrong],
        "Or that is offered": [_takes_one_out(case, results[case.caption], offered=True) for case in wrong],
        "Captions with none, untouched": [results[case.caption].caption == case.caption.text for case in right],
        "`mismatch` or `unjudged`": [results[case.caption].status in (MISMATCH, UNJUDGED) for case in cases],
    }
    return [by_object, by_caption, *({"Measure": name, "DECap": _percent(found)} for name, found in shares.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    add_arguments(parser)
    parser.add_argument(
        "--out-dir", metavar="DIR", type=Path, default=Path("out/detailed"), help="default: out/detailed"
    )
    args = parser.parse_args()
    if not args.dataset and not args.images:
        parser.error("name the photos with --images or --dataset")
    cases = read_cases(args.file)
    args.out_dir.mkdir(parents=True, exist_ok=True)
    verdicts = judged(args, {str(args.file): [Twins(case.caption, case.caption) for case in cases]})
    cases = [case for case in cases if case.caption in verdicts]

    from experiments.paper import table

    report = table(f"{args.file.stem}, at --caution {args.caution:g}", scores(cases, verdicts))
    print(report)
    (args.out_dir / "tables.md").write_text(report, "utf-8")
    with (args.out_dir / "results.jsonl").open("w", encoding="utf-8") as file:  # the most suspect first
        for caption, verdict in sorted(verdicts.items(), key=lambda item: -item[1].suspicion):
            print(
                json.dumps({"image_id": caption.image_id, "original": caption.text} | asdict(verdict.result)), file=file
            )


if __name__ == "__main__":
    cli.run(main)
