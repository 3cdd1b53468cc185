"""Fit the reader's head on planted errors (twins.py) and real ones (real_errors.py).

    python -m experiments.fit_reader planted.tsv --images photos/ --captions captions.json --output reader.pt

docs/model-card.md has our command. Each photo's examples are kept under --cache-dir, so a stopped run goes on.
Shapes: N examples of X inputs.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from data import WORD, atomic
from decap import cli
from decap.checking import vlm
from decap.checking.clues import places_to_weigh
from decap.checking.passages import Passage, passages, up_to
from decap.checking.reader import LAYERS, OPS, Head, inputs_of
from decap.english.claims import marks
from decap.english.text import words
from decap.files.guards import private_file
from decap.files.records import find_photos, read
from decap.images import cache
from experiments.twins import Swaps, Twin, planted
from model import best_device
from noise import DELETE, KEEP

OWN_CAPTIONS = 2  # of people's, for each photo
REAL_TIMES = 12  # that each real mistake counts, as they are few
HIDDEN = 128
EPOCHS = 8
BATCH = 256
DROPPED = 0.6  # of the inputs, at each step: there are many more of them than photos


class Examples(NamedTuple):
    inputs: Tensor  # (N, X)
    ops: Tensor  # (N): indices into OPS


Labelled = tuple[Passage, dict[int, str]]  # with the operation for some of its words


def labelled(caption: str, twins: list[Twin]) -> list[Labelled]:
    """Every word of the right caption is kept. So is the word before a wrong one, though it has seen that."""
    right = places_to_weigh(words(caption), marks(caption).held)
    found = [(passage, {at: KEEP for at in right if at in passage.spans}) for passage in passages(caption)]
    for twin in twins:
        passage = up_to(passages(twin.caption), twin.at)
        ops = {twin.at: twin.op}
        before = twin.at - 1
        if before in right and before in passage.spans and words(twin.caption)[:before] == words(caption)[:before]:
            ops[before] = KEEP
        found.append((passage, ops))
    return found


def examples_of(network: vlm.Vlm, photo: Path, texts: list[Labelled], cache_dir: Path) -> Examples:
    file = cache.file_for([network.spec, LAYERS, str(photo), texts], cache_dir / "reader", ".pt")
    if not file.exists():
        tokens, problems = cache.Lookup(network, cache_dir).of([photo])
        if problems:
            raise cli.InputError(problems[photo])
        [readings] = network.read(network.prompts([tokens[photo]]), [[passage.text for passage, _ in texts]], LAYERS)
        inputs: list[Tensor] = []
        ops: list[int] = []
        for (passage, labels), reading in zip(texts, readings, strict=True):
            inputs += [inputs_of(reading, passage.spans[at]) for at in labels]
            ops += map(OPS.index, labels.values())
        file.parent.mkdir(exist_ok=True)
        with private_file(file, [photo]) as part:
            torch.save([torch.stack(inputs).half(), torch.tensor(ops)], part)
    return Examples(*torch.load(file, weights_only=True))


def joined(parts: Iterable[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


def fitted(examples: Examples, seed: int = 0) -> Head:
    torch.manual_seed(seed)
    inputs, ops = examples
    head = Head(inputs.shape[1], HIDDEN)
    sample = inputs[:: len(inputs) // 10_000 + 1].float()
    head.mean.copy_(sample.mean(0))
    head.spread.copy_(sample.std(0).clamp(min=1e-3))

    masks = F.dropout(torch.ones(4 * BATCH, inputs.shape[1]), DROPPED)  # drawing them anew would take most of the time
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(ops)).split(BATCH)]
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=1.0, fused=True)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 7e-4 * min((step + 1) / 30, 1 - step / len(batches))
        mask = masks[torch.randint(len(masks), batch.shape)]
        optimizer.zero_grad()
        F.cross_entropy(head(head.mean.lerp(inputs[batch].float(), mask)), ops[batch]).backward()
        optimizer.step()
    return head.eval()


def texts_by_photo(errors: Path, images: Path, captions: list[Path]) -> dict[Path, list[Labelled]]:
    """The planted errors, and more in people's captions of the same photos."""
    lines = read(errors)
    texts: dict[Path, list[Labelled]] = defaultdict(list)
    said: dict[Path, set[str]] = defaultdict(set)
    for line in lines:
        photo = (images / str(line.image_id)).resolve()
        caption, twins = planted(line.caption)
        texts[photo] += labelled(caption, twins)
        said[photo].update(words(caption))

    theirs: dict[Path, list[str]] = defaultdict(list)
    for file in captions:
        records = read(file)
        paths = find_photos(records, file.parent)
        for record in records:
            if record.image_id in paths:
                theirs[paths[record.image_id].resolve()].append(record.caption)
    swaps = Swaps(line.caption for line in lines)
    for photo, own in texts.items():
        said[photo].update(words(" ".join(theirs[photo])))
        for caption in theirs[photo][:OWN_CAPTIONS]:
            own += labelled(caption, swaps.twins(caption, said[photo], random.Random(caption)))
    return texts


def real_texts(errors: Path, images: Path) -> dict[Path, list[Labelled]]:
    """Only the words that real_errors.py has marked."""
    texts: dict[Path, list[Labelled]] = defaultdict(list)
    for line in read(errors):
        whole = passages(re.sub("[+*]", "", line.caption))
        for at, word in enumerate(WORD.finditer(line.caption), 1):
            op = {"+": KEEP, "*": DELETE}.get(line.caption[: word.start()][-1:])
            if op:
                texts[(images / str(line.image_id)).resolve()].append((up_to(whole, at), {at: op}))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the reader's head on planted errors and real ones.")
    add = parser.add_argument
    add("errors", type=Path, help="a sheet of photos, and captions with errors in braces")
    add("--images", metavar="DIR", type=Path, required=True, help="where its photos' paths start")
    add("--captions", metavar="FILE", type=Path, nargs="+", default=[], help="right captions, beside their photos")
    add("--real", metavar="FILE", type=Path, help="a sheet of real mistakes, from real_errors.py")
    add("--output", metavar="FILE", type=Path, required=True)
    add("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="default: cache")
    add("--device", help="default: the best one present")
    args = parser.parse_args()

    texts = texts_by_photo(args.errors, args.images, args.captions)
    network = vlm.load(best_device(args.device))
    photos = tqdm(texts, "reading", mininterval=10)
    parts = [examples_of(network, photo, texts[photo], args.cache_dir) for photo in photos]
    for photo, own in real_texts(args.real, args.images).items() if args.real else []:
        parts += [examples_of(network, photo, own, args.cache_dir)] * REAL_TIMES
    examples = joined(parts)
    head = fitted(examples)
    with atomic(args.output) as part:
        torch.save(head.half().state_dict(), part)
    wrong = int(examples.ops.count_nonzero())
    print(f"{args.output}: fitted on {len(examples.ops):,} words, {wrong:,} of them wrong, of {len(texts):,} photos")


if __name__ == "__main__":
    cli.run(main)
