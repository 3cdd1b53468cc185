"""Real mistakes for the reader's head: SmolVLM's sampled captions of training photos, set against what people said.

    python -m experiments.real_errors data/coco/dataset_coco.json --images data --output real_errors.tsv

Of COCO's objects, one that people named is marked `+cat`, and one that none of them named `*cat`. That is noisy, as
people leave small things unsaid. It takes the photos of planted_errors.tsv, which fit_reader.py has to see anyway.
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path

import torch
from tqdm import tqdm

from data import WORD, atomic
from decap import cli
from decap.checking import vlm
from decap.checking.reader import Reader
from decap.english.forms import lemma
from decap.english.text import words
from decap.files.records import find_photos, read
from experiments.wrong_captions import GROUPS, PHRASES, SYNONYMS
from model import best_device

SAMPLES = 6  # of each photo
TOKENS = 64
OBJECTS = {*" ".join(GROUPS.values()).split(), "bench"}


@torch.inference_mode()
def sampled(network: vlm.Vlm, prompt: vlm.Prompt) -> list[str]:
    """Descriptions, each cut after its last whole sentence."""
    past = vlm.past_of([prompt.memory] * SAMPLES)
    last = prompt.last.expand(SAMPLES, -1)
    tokens = []
    for _ in range(TOKENS):
        logits, likeliest = network.net.lm_head(last).float().topk(20)
        tokens.append(likeliest.gather(1, logits.softmax(1).multinomial(1)))
        last = network.net.model.text_model(tokens[-1], None, None, past).last_hidden_state[:, -1]
    texts = network.tokenizer.decode_batch(torch.cat(tokens, 1).tolist(), skip_special_tokens=False)
    found = (re.match(r"[^<\n*+]*\.", text.strip()) for text in texts)
    return [match[0] for match in found if match]


def marked(caption: str, said: set[str]) -> str:
    """`said` has the lemmas of people's captions."""

    def mark(word: re.Match[str]) -> str:
        name = lemma(word[0].lower())
        in_a_phrase = any(name in phrase.split() and phrase in caption.lower() for phrase in PHRASES)
        if name not in OBJECTS or name == "orange" or in_a_phrase:
            return word[0]
        is_there = not said.isdisjoint([name, *SYNONYMS.get(name, "").split()])
        return ("+" if is_there else "*") + word[0]

    return WORD.sub(mark, caption)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("captions", type=Path, help="people's, beside their photos")
    add("--images", metavar="DIR", type=Path, required=True, help="where the paths of planted_errors.tsv start")
    add("--output", metavar="FILE", type=Path, required=True)
    add("--photos", metavar="N", type=int, default=100)
    add("--cache-dir", metavar="DIR", type=Path, default=Path("cache"), help="default: cache")
    args = parser.parse_args()

    records = read(args.captions)
    paths = find_photos(records, args.captions.parent)
    said: dict[Path, set[str]] = defaultdict(set)
    for record in records:
        said[paths[record.image_id].resolve()].update(map(lemma, words(record.caption)))
    names = dict.fromkeys(str(line.image_id) for line in read(Path(__file__).with_name("planted_errors.tsv")))
    photos = {name: path for name in names if (path := (args.images / name).resolve()) in said}

    torch.manual_seed(0)
    reader = Reader.load(best_device())
    with atomic(args.output) as part, part.open("w", encoding="utf-8", buffering=1) as file:
        print("image\tcaption", file=file)
        for name in tqdm(list(photos)[: args.photos], "sampling", mininterval=10):
            [prompt] = reader.see([photos[name]], args.cache_dir)
            for caption in sampled(reader.network, prompt):
                print(name, marked(caption, said[photos[name]]), sep="\t", file=file)


if __name__ == "__main__":
    cli.run(main)
