"""A reader of SmolVLM's architecture, with a few thousand random weights. Each byte is a token."""

import torch

from decap.checking import vlm
from decap.checking.reader import Head, Reader

CHANCES = 10  # inputs of the head, beside the states
LAYERS = 1, 2
WIDTH = 64


def tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<|im_start|>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
    return made


def net():
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    both = dict(hidden_size=WIDTH, intermediate_size=WIDTH, num_attention_heads=2)
    vision = dict(both, num_hidden_layers=7, image_size=64, patch_size=8)
    text = dict(both, model_type="llama", num_hidden_layers=3, num_key_value_heads=1, vocab_size=260, pad_token_id=0)
    torch.manual_seed(0)
    config = Idefics3Config(vision_config=vision, text_config=text, scale_factor=4, pad_token_id=0)
    return Idefics3ForConditionalGeneration(config)


def reader():
    network = vlm.Vlm(net(), tokenizer(), "cpu", sha256="random")
    return Reader(network, Head(2 * len(LAYERS) * WIDTH + CHANCES, 8), LAYERS)
