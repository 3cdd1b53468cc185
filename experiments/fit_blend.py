"""Fit every weight of the second look (decap/checking/second.py), beside the bundled model's judge and without one.

    python -m experiments.fit_blend out/sets/mixed_val.json --output assets/blend.json

experiments/mixed.py makes the set. The reader's findings are kept under --cache-dir, so a second fit takes minutes.
Each step is a softmax over some options and "none of them", and is fitted on what the steps before it give.
"""

import argparse
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import sample
from data import atomic
from decap import cli
from decap.checking import judge, second
from decap.checking.blend import Clues, weighed
from decap.checking.looks import Look
from decap.english import screening
from decap.english.changes import typed
from decap.english.starts import from_caption
from decap.english.text import words
from decap.files.records import Record
from decap.images import vision
from experiments.judging import OTHER_PHOTO, WRONG_SHARE, Pair, read_pairs, takes_out, wrong_places
from experiments.remembering import Remembering

PULL = 1.0  # of the weights towards zero, in units of each clue's spread, against the loss of all the examples
FALSE_MISMATCHES = 0.02  # of right captions, that may be called a mismatch
ALSO_TRUE = 0.6  # of other new words for the wrong one, such as "couch" for "sofa": 55 were model-labelled
# Planted errors can't fit these two, as the head has learned that kind. They were chosen on detailed.py's real ones.
CHOSEN = {"denied": 0.5, "head_if_asked": 0.5}


class Choice(NamedTuple):
    options: list[Clues]
    right: Collection[int]  # empty if none of them is
    weight: float = 1.0


@dataclass
class Case:
    pair: Pair
    first: Look
    words: second.Words

    @property
    def wrong(self) -> set[int]:
        return wrong_places(words(self.pair.given.text), words(self.pair.right.text))

    @property
    def is_of_another_photo(self) -> bool:
        return self.pair.kind == OTHER_PHOTO


def fitted(choices: list[Choice]) -> Clues:
    said = {name for choice in choices for clues in choice.options for name in clues}
    names = sorted(said - CHOSEN.keys())
    offsets = torch.tensor([float(weighed(CHOSEN, clues)) for choice in choices for clues in choice.options])
    x = torch.tensor([[float(clues.get(name, 0)) for name in names] for choice in choices for clues in choice.options])
    spread = x.std(0).clamp(min=0.2)
    owner = torch.tensor([i for i, choice in enumerate(choices) for _ in choice.options])
    is_right = torch.tensor([i in choice.right for choice in choices for i in range(len(choice.options))])
    is_none = torch.tensor([float(not choice.right) for choice in choices])
    shares = torch.tensor([choice.weight for choice in choices])
    weights = torch.zeros(len(names), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=300, line_search_fn="strong_wolfe")

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        odds = (x / spread @ weights + offsets).clamp(-50, 50).exp()
        of_all = torch.ones(len(choices)).index_add(0, owner, odds)
        of_right = is_none.index_add(0, owner, odds * is_right)
        loss = (of_all.log() - of_right.log()) @ shares / shares.mean() + PULL * weights.square().sum() / 2
        loss.backward()
        return loss

    optimizer.step(closure)
    found = {name: round(weight, 4) for name, weight in zip(names, (weights / spread).tolist(), strict=True)}
    return found | {name: weight for name, weight in CHOSEN.items() if name in said}


def _weights(cases: list[Case], wrong_share: float) -> list[float]:
    """For each case, so that the wrong ones make up this share."""
    wrong = sum(case.pair.is_wrong for case in cases)
    return [wrong_share / wrong if case.pair.is_wrong else (1 - wrong_share) / (len(cases) - wrong) for case in cases]


def fit_words(cases: list[Case]) -> Clues:
    """Which word of each sentence is wrong, if any, were half of the captions wrong."""
    choices = []
    for case, weight in zip(cases, _weights(cases, 0.5), strict=True):
        clues = second.word_clues(case.first, case.words)
        for places in Look(case.first.start, dict.fromkeys(clues)).by_sentence():  # type: ignore[arg-type]
            wrong = [i for i, at in enumerate(places) if at in case.wrong]
            choices.append(Choice([clues[at] for at in places], wrong, weight))
    return fitted(choices)


def fit_mismatches(cases: list[Case], clues_of: Callable[[Case], Clues | None]) -> Clues:
    """Whether it is another photo's caption. The bias is then set so that few right ones are called that."""
    asked = [(case, clues) for case in cases if (clues := clues_of(case))]
    weights = fitted([Choice([clues], [0] * case.is_of_another_photo) for case, clues in asked])
    right = [weighed(weights, clues) for case, clues in asked if not case.pair.is_wrong]
    weights["bias"] = round(weights["bias"] - float(np.quantile(right, 1 - FALSE_MISMATCHES)), 4)
    return weights


def _restores(case: Case, trial: second.Trial) -> bool:
    return words(typed(case.first.start, trial.change)) == words(case.pair.right.text)


def _chance_that_true(case: Case, trial: second.Trial) -> float:
    """Of the caption that it leaves."""
    if _restores(case, trial) or takes_out(case.pair, words(typed(case.first.start, trial.change))):
        return 1.0
    return ALSO_TRUE if trial.edit.word and case.wrong == {trial.edit.at} else 0.0


def fit_blend(cases: list[Case], reader: Remembering) -> dict[str, Clues]:
    cases = [case for case in cases if not case.is_of_another_photo]
    blend = {"word": fit_words(cases)}

    looks = [second.revised(case.first, case.words, blend) for case in cases]
    photos: list[Any] = [Path(str(case.pair.given.image_id)) for case in cases]
    tried = second.trials(reader, photos, looks, [case.words for case in cases])
    choices = []
    for case, own in zip(cases, tried, strict=True):
        for trials in (own[at] for at in case.wrong if at in own):
            right = [i for i, trial in enumerate(trials) if _restores(case, trial)]
            choices.append(Choice([trial.clues for trial in trials], right))
    blend["rank"] = fitted(choices)

    choices = []
    for case, look, own, weight in zip(cases, looks, tried, _weights(cases, WRONG_SHARE), strict=True):
        for at, trials in own.items():
            [best, *_], clues = second.ranked(look, at, trials, blend)
            [trial] = [trial for trial in trials if trial.edit[:3] == best[:3]]
            true = _chance_that_true(case, trial)
            choices += [Choice([clues], [0], weight * true), Choice([clues], [], weight * (1 - true))]
    blend["confidence"] = fitted(choices)
    return blend


def cases_of(file: Path, captioner: Any, reader: Remembering, cache_dir: Path) -> list[Case]:
    """Each distinct caption that can be judged, with what the judge and the reader make of it."""
    wrong = [pair for pair in read_pairs(file) if pair.is_wrong]
    right = {Pair(pair.right, pair.right) for pair in read_pairs(file)}
    pairs = sorted([*wrong, *right], key=str)
    pairs = [pair for pair in pairs if screening.can_edit(captioner.model, Record(0, given=pair.given.text), None)]
    backbone = captioner.backbone
    tokens = vision.cached(backbone, [Path(str(pair.given.image_id)) for pair in pairs], cache_dir)
    cases: list[Case] = []
    for name, group in groupby(pairs, lambda pair: pair.given.image_id):
        own, photo = list(group), Path(str(name))
        features = torch.tensor(tokens[photo], device=backbone.device).expand(len(own), -1, -1)
        starts = [from_caption(Record(0, given=pair.given.text)) for pair in own]
        with torch.inference_mode():
            firsts = judge.looks(captioner.model, features, starts, partial(backbone.embed, cache_dir=cache_dir))
        cases += map(Case, own, firsts, second.words_of(reader, reader.see([photo] * len(own), cache_dir), firsts))
    return cases


def without_judge(case: Case) -> Case:
    return Case(case.pair, Look(case.first.start, {}), case.words)


def fit_all(cases: list[Case], reader: Remembering) -> dict[str, Any]:
    alone = list(map(without_judge, cases))
    photo = fit_mismatches(alone, lambda case: second.photo_clues(case.first, case.words))
    return {
        "cosines": fit_mismatches(cases, lambda case: case.first.cosines),
        "with a judge": fit_blend(cases, reader),
        "alone": fit_blend(alone, reader) | dict(photo=photo),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("file", type=Path, help="right captions and wrong twins, as experiments/judging.py reads them")
    add("--output", metavar="FILE", type=Path, required=True)
    add("--checkpoint", type=Path, default=cli.BUNDLED, help="with a judge; default: the bundled model")
    add("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="default: cache")
    add("--device", help="default: the best one present")
    args = parser.parse_args()

    captioner = sample.load(args.checkpoint, args.device)
    reader = Remembering(captioner.reader, args.cache_dir)
    cases = cases_of(args.file, captioner, reader, args.cache_dir)
    blends = fit_all(cases, reader)
    with atomic(args.output) as part:
        part.write_text(json.dumps(blends, indent=1) + "\n", "utf-8")
    print(f"{args.output}: fitted on {len(cases):,} captions")


if __name__ == "__main__":
    cli.run(main)
