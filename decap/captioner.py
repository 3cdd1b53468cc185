"""A trained model with its backbone, ready to use: what `sample.load` gives beside the package."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import sample
from data import MAX_WORDS, Tokens, words
from decap import cli
from decap.checking import careful
from decap.checking.reader import Reader
from decap.checking.vlm import Prompt
from decap.cli import CAUTION, chunks
from decap.english import screening
from decap.english.claims import marks
from decap.english.starts import Row
from decap.files.records import Record
from decap.images import vision
from decap.images.photos import name_of, source_of
from decap.recipe import sampling
from decap.recipe.evidence import Embed
from decap.result import Result
from decap.rows import many
from model import DECap, best_device, load_checkpoint
from sample import BATCH, Decoding

ROW_SECONDS, WORD_SECONDS = 2.2, 0.04  # on one core: docs/performance.md
GPU_CORES = 100  # that a GPU stands for. A guess


@torch.inference_mode()
def run_rows(
    model: DECap,
    rows: Sequence[Row],
    tokens: Tokens,
    steps: int | None = None,
    caution: float = CAUTION,
    seed: int = 0,
    options: Decoding | None = None,
    embed: Embed | None = None,
    second_look: careful.SecondLook | None = None,
    judge_writing: bool = False,
    rules: bool = True,
    check_written: bool = False,
) -> list[Result]:
    """Edit each row's given caption, or write one where it has none. Without `steps`, the edit is a careful one.

    `options` default to the checkpoint's. A judge needs `embed`. Without `rules`, editing in steps is sample.py's own.
    """
    cli.check_options(steps, caution)
    device = model.segment.device
    options = options or Decoding.of(model.settings)

    is_plain = steps and not rules and all(len(words(row.given)) + len(row.control) <= MAX_WORDS for row in rows)

    results: dict[int, Result] = {}
    to_write, to_edit = [], []
    for i, row in enumerate(rows):
        if cli.is_missing(row.given):
            to_write.append(i)
        elif (is_plain and words(row.given)) or screening.can_edit(model, row, steps):
            to_edit.append(i)
        else:
            results[i] = screening.left_unjudged(row, steps)  # a tag list, a question or another language

    for batch in chunks(to_write, BATCH) + chunks(to_edit, BATCH):
        few = [rows[i] for i in batch]
        features = torch.from_numpy(np.stack([tokens[row.image_id] for row in few])).to(device)
        photos = model.see(features)
        seen = careful.Batch(model, features, photos, options, embed)
        if cli.is_missing(few[0].given):
            done = sampling.write(model, photos, few, steps, seed, options)
            if judge_writing:
                careful.judge_written(seen, done)
            if check_written and second_look:
                reader, prompts = second_look(few)
                done = [careful.checked(seen, i, row, done[i], reader, prompts[i]) for i, row in enumerate(few)]
        elif steps:
            edit = sampling.edit if is_plain else sampling.edit_by_the_rules
            done = edit(model, photos, few, steps, seed, options)
        else:
            done = careful.correct(seen, few, caution, second_look, check_written)
        results.update(zip(batch, done, strict=True))
    return [results[i] for i in range(len(rows))]


class Captioner(sample.Captioner):
    backbone: vision.Backbone

    def __call__(  # type: ignore[override]
        self, photo: Any, caption: str = "", control: Sequence[str] = (), **options: Any
    ) -> Result:
        """One photo: a path, bytes, an open file or a PIL image. The options are those of `run`."""
        control = control.split() if isinstance(control, str) else control
        row = Record(name_of(photo), given=caption, control=tuple(control))
        source = source_of(photo)
        is_checked = not options.get("steps") and not cli.is_missing(caption)
        backbone = self.backbone.for_checking if is_checked else self.backbone
        [features] = backbone([backbone.pixels(source)])
        options = dict(check_written=is_checked) | options  # a mismatch's proposal
        return self.run([row], {row.image_id: features.numpy()}, photos={row.image_id: source}, **options)[0]

    def many(self, photos: Iterable[Any], captions: Iterable[Any] | None = None, **options: Any) -> list[Result]:
        """A Result for each photo, in order. A bad row has the status "failed", and the others go on."""
        return many(self, photos, captions, **options)

    def run(
        self,
        rows: Sequence[Row],
        tokens: Tokens,
        steps: int | None = None,
        caution: float = CAUTION,
        seed: int = 0,
        cache_dir: Path | None = None,
        options: Decoding | None = None,
        quick: bool = False,
        photos: Mapping[Any, Any] | None = None,
        rules: bool = True,
        check_written: bool = False,
        **changes: Any,
    ) -> list[Result]:
        """Many rows, from their photos' features. What the text tower and the reader compute is kept under `cache_dir`.

        The reader needs the `photos` themselves, by image_id. Without them the rows are taken to be for scoring: a
        careful edit is a `quick` one, and a written caption gets no suspicion. With `check_written`, the reader also
        checks what is written, and may write a sentence itself.
        Other keywords, such as `temperature`, change those fields of the options, unless they are None.
        """
        cli.check_decoding(changes)
        options = options or Decoding.of(self.model.settings)
        options = replace(options, **{name: value for name, value in changes.items() if value is not None})
        embed = partial(self.backbone.embed, cache_dir=cache_dir)
        second_look = partial(self._seen, photos, cache_dir) if photos and self.reads(steps, quick) else None
        return run_rows(
            self.model,
            rows,
            tokens,
            steps,
            caution,
            seed,
            options,
            embed,
            second_look,
            bool(photos),
            rules,
            check_written,
        )

    def reads(self, steps: int | None = None, quick: bool = False, **others: Any) -> bool:
        """Whether a caption gets the second look, under these options of a call. A toy's 32 pixels get none."""
        return not steps and not quick and self.backbone.name != "pixels"

    def hours(self, rows: int, words: int) -> float:
        """Roughly, to check so many captions with the reader, were no photo cached."""
        cores = torch.get_num_threads() if torch.device(self.backbone.device).type == "cpu" else GPU_CORES
        return (ROW_SECONDS * rows + WORD_SECONDS * words) / cores / 3600

    @cached_property
    def reader(self) -> Reader:
        return Reader.load(self.backbone.device)

    def _seen(
        self, photos: Mapping[Any, Any], cache_dir: Path | None, rows: Sequence[Row]
    ) -> tuple[Reader, list[Prompt]]:
        return self.reader, self.reader.see([photos[row.image_id] for row in rows], cache_dir)

    def unknown(self, caption: str, control: Sequence[str] = (), **options: Any) -> list[str]:
        """The typed words that it can't weigh. The reader leaves only names, control words and other scripts."""
        found = marks(caption)
        reads = self.reads(**options)
        typed = []
        for at, word in enumerate(words(caption), 1):
            if at not in found.markup and (not reads or at in found.held or not word.isascii()):
                typed.append(word)
        typed += words(" ".join(each.rpartition(":")[2] for each in control))
        return [word for word in typed if word not in self.model.vocabulary.ids]

    def compile(self) -> None:
        """Run the encoder as one graph from now on. That pays on a GPU, after a wait at first."""
        self.model.encode = torch.compile(self.model.encode, dynamic=True)  # type: ignore[method-assign]


def load(
    checkpoint: str | Path | None = None, device: str | None = None, backbone_weights: str | None = None
) -> Captioner:
    model, _ = load_checkpoint(checkpoint or sample.BUNDLED)
    device = best_device(device)
    return Captioner(model.to(device), vision.Backbone.of(model.backbone, backbone_weights, device))
