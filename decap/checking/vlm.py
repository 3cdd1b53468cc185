"""The reader's frozen network, SmolVLM-500M. Asked to describe a photo, it reads a caption as if that were its answer.

It can also be asked whether the photo shows a thing, or for a sentence of its own.
Texts of one photo are packed as a tree of tokens under one attention mask, so what they begin with is read only once.
Shapes: B photos of V tokens, P tokens of a prompt, T tokens of a text, N tokens of a tree, D the width.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from data import has_bf16, root_cause
from decap.checking import merging
from decap.cli import InputError, chunks, warn
from decap.files.guards import file_sha256
from decap.images import int8
from decap.images.cache import remembered_digest
from decap.images.photos import open_photo

NAME = "HuggingFaceTB/SmolVLM-500M-Instruct"
REVISION = "a7da5b986cb59b408707209984f360a5f4ad7e47"
SHA256 = "d05b567eeaf534e83d375551f068ed57b5f52d37c657197f644af5ef9db091a2"  # of its weights
FILES = ["config.json", "tokenizer.json", "model.safetensors"]
BEFORE_PHOTO = "<|im_start|>User:<fake_token_around_image><global-img>"
AFTER_PHOTO = "<fake_token_around_image>"
REQUEST = "Describe the image."
QUESTION = " Answer yes or no. Does the image show {}?"
FOR_A_SENTENCE = "Provide a one-sentence caption for the provided image."
OPENERS = "A", "An", "Two", "Three", "Four", "Five", "Several"  # or it begins "In this image we can see"
LONGEST_SENTENCE = 40  # tokens
ITS_TURN = "<end_of_utterance>\nAssistant:"
GUESSES = 12  # of the likeliest tokens, kept at each place


class Prompt(NamedTuple):
    """A photo and the request, once read. Any number of texts can follow it."""

    memory: Tensor  # (layers, 2, heads, P, head width): keys and values
    last: Tensor  # (1, D): the state that gives the first token


class Reading(NamedTuple):
    """One text, token by token."""

    ends: list[int]  # (T): the character after each token
    states: Tensor  # (T, layers, D)
    chances: Tensor  # (T, 3): the token's log-chance, the best log-chance in its place, and the entropy there
    guesses: Tensor  # (T, GUESSES): the likeliest tokens in its place


@dataclass
class _Tree:
    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)  # -1 for a text's first token
    nodes: dict[tuple[int, int], int] = field(default_factory=dict)

    def add(self, tokens: list[int]) -> list[int]:
        """The nodes along a text."""
        path = [-1]
        for token in tokens:
            if (path[-1], token) not in self.nodes:
                self.nodes[path[-1], token] = len(self.tokens)
                self.tokens.append(token)
                self.parents.append(path[-1])
            path.append(self.nodes[path[-1], token])
        return path[1:]

    def ancestors(self, length: int) -> np.ndarray:
        """(length, length): which nodes each attends to, itself too. Padding attends to no other."""
        sees = np.eye(length, dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                sees[node] |= sees[parent]
        return sees


class Vlm:
    def __init__(self, net: Any, tokenizer: Any, device: str, sha256: str = SHA256) -> None:
        self.device = device
        self.tokenizer = tokenizer
        self.its_turn = self._ids(ITS_TURN)
        self.request = self._ids(REQUEST) + self.its_turn
        self.before = torch.tensor(self._ids(BEFORE_PHOTO), device=device)
        self.after = torch.tensor(self._ids(AFTER_PHOTO) + self.request, device=device)
        tokenizer.encode_special_tokens = True  # from here on "<image>" is only text, as a caption may hold it

        in_int8 = int8.is_faster(device)
        if in_int8:
            int8.convert(net)
        on_cuda = torch.device(device).type == "cuda"
        self.dtype = torch.bfloat16 if on_cuda and has_bf16(device) else torch.float32
        self.net = net.eval().to(device)
        for weight in net.parameters():  # not the buffers: the rotary frequencies need fp32
            weight.data = weight.data.to(self.dtype)
        self.batch = 16 if on_cuda else 1  # a CPU gains nothing by more, and its results would depend on the padding

        vision = net.config.vision_config
        self.size = vision.image_size
        tokens = (self.size // vision.patch_size // net.config.scale_factor) ** 2
        shape = [tokens, net.config.text_config.hidden_size]
        # All that the photo tokens depend on. It names their cache.
        self.spec = dict(name=NAME, sha256=sha256, shape=shape, merged=list(merging.MERGED.items()), int8=in_int8)

    def _ids(self, text: str) -> list[int]:
        return self._encoded(text).ids

    def _encoded(self, text: str) -> Any:
        """Half an emoji, which the tokenizer refuses, becomes a question mark."""
        return self.tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False)

    def words(self, tokens: Tensor) -> list[str]:
        """Those of the tokens that may be words by themselves, in lower case."""
        pieces = self.tokenizer.decode_batch([[token] for token in tokens.tolist()])
        return [piece[1:].lower() for piece in pieces if re.fullmatch(r" [A-Za-z]{3,}", piece)]

    def features(self, photos: list[Any], problems: dict[Any, str]) -> Iterator[tuple[Any, Tensor]]:
        """The tokens (V, D) of each photo that opens, in float16. The others are named in `problems`."""
        for few in chunks(photos, self.batch):
            opened = {}
            for photo in few:
                try:
                    image = open_photo(photo, at_least=2 * self.size)
                    opened[photo] = np.asarray(image.resize((self.size, self.size), Image.Resampling.LANCZOS))
                except InputError as error:
                    problems[photo] = str(error)
            if opened:
                yield from zip(opened, self._see(np.stack(list(opened.values()))), strict=True)

    @torch.inference_mode()
    def _see(self, pixels: np.ndarray) -> Tensor:
        tower = self.net.model.vision_model
        x = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
        patches = tower.embeddings.patch_embedding(x.to(self.dtype)).flatten(2).mT
        patches = merging.encode(tower.encoder.layers, patches + tower.embeddings.position_embedding.weight)
        return self.net.model.connector(tower.post_layernorm(patches)).half().cpu()

    @torch.inference_mode()
    def prompts(self, photos: Sequence[np.ndarray]) -> list[Prompt]:
        """Show it each photo's tokens, and ask for a description."""
        language = self.net.model.text_model
        found: list[Prompt] = []
        for few in chunks(list(photos), self.batch):
            before, after = (language.embed_tokens(ids.expand(len(few), -1)) for ids in (self.before, self.after))
            x = torch.cat([before, torch.from_numpy(np.stack(few)).to(before), after], 1)
            last, past = language(inputs_embeds=x, use_cache=True)[:2]
            layers = [torch.stack([layer.keys, layer.values], 1) for layer in past.layers]
            found += map(Prompt, torch.stack(layers, 1), last[:, -1:])
        return found

    def read(
        self, prompts: Sequence[Prompt], texts: Sequence[Sequence[str]], layers: Sequence[int]
    ) -> Iterator[list[Reading]]:
        """For each prompt, the readings of its texts, with the states after these layers."""
        for few in chunks(list(range(len(prompts))), self.batch):
            yield from self._read([prompts[i] for i in few], [texts[i] for i in few], layers)

    @torch.inference_mode()
    def _read(self, prompts: list[Prompt], texts: list[Sequence[str]], layers: Sequence[int]) -> list[list[Reading]]:
        encoded = [[self._encoded(" " + text) for text in own] for own in texts]
        trees = [_Tree() for _ in texts]
        paths = [[tree.add(text.ids) for text in own] for tree, own in zip(trees, encoded, strict=True)]
        out = self._run([prompt.memory for prompt in prompts], trees)

        readings = []
        for b, (prompt, tree) in enumerate(zip(prompts, trees, strict=True)):
            chances, guesses = self._chances(torch.cat([prompt.last, out.last_hidden_state[b]]), tree)
            states = torch.stack([out.hidden_states[layer][b] for layer in layers], 1).float().cpu()
            own = []
            for text, path in zip(encoded[b], paths[b], strict=True):
                own.append(Reading([end - 1 for _, end in text.offsets], states[path], chances[path], guesses[path]))
            readings.append(own)
        return readings

    @torch.inference_mode()
    def lacks(self, prompts: Sequence[Prompt], things: Sequence[Sequence[str]]) -> list[list[float]]:
        """For each prompt's things, such as "a red bus", the log-odds that it says the photo doesn't show them."""
        yes, no = (self._ids(answer)[-1] for answer in (" Yes", " No"))
        found: list[list[float]] = [[] for _ in things]
        for few in chunks([i for i, own in enumerate(things) if own], self.batch):
            trees = [_Tree() for _ in few]
            ends = []
            for i, tree in zip(few, trees, strict=True):
                ends.append([tree.add(self._ids(QUESTION.format(thing)) + self.its_turn)[-1] for thing in things[i]])
            photos = [prompts[i].memory[..., : -len(self.request), :] for i in few]
            for i, last, own in zip(few, self._run(photos, trees).last_hidden_state, ends, strict=True):
                logits = self.net.lm_head(last[own]).float()
                found[i] = (logits[:, no] - logits[:, yes]).tolist()
        return found

    @torch.inference_mode()
    def write(self, prompt: Prompt) -> str:
        """One sentence about the photo, greedily, without names. It is empty if that comes to no full stop."""
        past = past_of([prompt.memory[..., : -len(self.request), :]])
        openers = [self._ids(" " + word)[0] for word in OPENERS]
        unread = self._ids(FOR_A_SENTENCE) + self.its_turn
        said: list[int] = []
        while len(said) < LONGEST_SENTENCE:
            out = self.net.model.text_model(torch.tensor([unread], device=self.device), None, None, past)
            logits = self.net.lm_head(out.last_hidden_state[0, -1])
            text = self.tokenizer.decode(said)
            options = logits.topk(200).indices.tolist() if said else sorted(openers, key=lambda i: -logits[i])
            ended = re.fullmatch(r'.*\w\w\W?\."?', text)
            if said and not ended and text.count('"') % 2 == 0:  # it invents names: any square is "Times Square"
                options.sort(key=lambda i: bool(re.match(" [A-Z]", self.tokenizer.decode([i]))))
            unread = options[:1]
            if ended and not re.match(r'[\w"]', self.tokenizer.decode(unread)):  # as in 12.5, or in "Stop."
                return ended[0].strip()
            said += unread
        return ""

    def _run(self, memories: list[Tensor], trees: list[_Tree]) -> Any:
        """The language model's output for each node."""
        past = past_of(memories)
        longest = max(len(tree.tokens) for tree in trees)
        ids = torch.tensor([tree.tokens + [0] * (longest - len(tree.tokens)) for tree in trees], device=self.device)
        sees = torch.from_numpy(np.stack([tree.ancestors(longest) for tree in trees])).to(self.device)
        sees = F.pad(sees, (past.get_seq_length(), 0), value=True)  # (B, N, P + N)
        mask = torch.zeros_like(sees, dtype=self.dtype).masked_fill(~sees, -torch.inf)[:, None]
        positions = sees.sum(-1) - 1
        # By position, as releases of transformers differ on the keyword for `past`.
        return self.net.model.text_model(ids, mask, positions, past, output_hidden_states=True)

    def _chances(self, last: Tensor, tree: _Tree) -> tuple[Tensor, Tensor]:
        """`Reading.chances` and `Reading.guesses` of each node, from the `last` states of the prompt and the nodes."""
        parents, place_of = (torch.tensor(tree.parents, device=self.device) + 1).unique(return_inverse=True)
        tokens = torch.tensor(tree.tokens, device=self.device)
        chances = torch.zeros(len(tokens), 3, device=self.device)
        guesses = tokens.new_zeros(len(tokens), GUESSES)
        for first in range(0, len(parents), 256):  # all of a long caption's logits would take a gigabyte
            logs = self.net.lm_head(last[parents[first : first + 256]]).float().log_softmax(-1)
            best, likeliest = logs.topk(GUESSES)
            entropy = -(logs.exp() * logs).sum(-1)
            [nodes] = ((place_of >= first) & (place_of < first + 256)).nonzero(as_tuple=True)
            rows = place_of[nodes] - first
            chances[nodes] = torch.stack([logs[rows, tokens[nodes]], best[rows, 0], entropy[rows]], -1)
            guesses[nodes] = likeliest[rows]
        return chances.cpu(), guesses.cpu()


def past_of(memories: list[Tensor]) -> Any:
    from transformers import DynamicCache

    past = DynamicCache()
    for depth, layer in enumerate(torch.stack(memories).unbind(1)):
        past.update(layer[:, 0], layer[:, 1], depth)
    return past


def load(device: str) -> Vlm:
    try:
        folder = _download()
        from tokenizers import Tokenizer
        from transformers import Idefics3ForConditionalGeneration, logging  # takes seconds, so only when needed

        logging.disable_progress_bar()
        net = Idefics3ForConditionalGeneration.from_pretrained(folder, dtype=torch.bfloat16)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # each library has its own
        raise InputError(f"can't load the reader, {NAME} ({root_cause(error)}). --quick does without it") from error
    return Vlm(net, tokenizer, device)


def _download() -> Path:
    """The folder of the pinned weights. They go by their content, as a mirror of the hub may lack our commit."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    for revision in REVISION, "main":
        stored = [try_to_load_from_cache(NAME, file, revision=revision) for file in FILES]
        if all(isinstance(file, str) for file in stored) and _is_pinned(Path(str(stored[-1]))):
            return Path(str(stored[-1])).parent
    warn(f"downloading the reader, {NAME} (1.0 GB), once. --quick does without it")
    for revision in "main", REVISION:
        folder = Path(snapshot_download(NAME, revision=revision, allow_patterns=FILES))
        if _is_pinned(folder / FILES[-1]):
            return folder
    raise ValueError(f"{folder / FILES[-1]} is damaged")


def _is_pinned(weights: Path) -> bool:
    return remembered_digest(NAME, weights, lambda: file_sha256(weights)) == SHA256
