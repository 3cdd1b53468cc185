"""A photo's shortlist gives Language-FC's own logits, and is the same whatever photos are beside it."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

import sample
from decap.cli import ROOT
from decap.english.text import SPECIALS
from decap.files.records import Record
from decap.recipe.decoding import Decoding
from decap.recipe.shortlist import Shortlist

CAT, MAN = ROOT / "assets" / "cat.jpg", ROOT / "assets" / "example.jpg"


@pytest.fixture(scope="module")
def tokens(bundled):
    return {path: features.numpy() for path, features in bundled.backbone.features([CAT, MAN])}


@pytest.mark.parametrize("size, fixed", [(0, False), (100, False), (100, True)])
@torch.no_grad()
def test_it_has_the_models_logits_for_a_photos_own_words_and_bars_the_others(bundled, tokens, size, fixed):
    model = bundled.model
    photos = model.see(torch.stack([torch.from_numpy(features) for features in tokens.values()]))
    shortlist = Shortlist.of(model, photos, drafts=2, size=size, fixed=fixed)
    h = torch.randn(4, model.settings.width, generator=torch.Generator().manual_seed(0))
    logits = shortlist.logits(model, h, torch.arange(4))
    whole = model.word_logits(h, model.word_evidence(photos)[[0, 0, 1, 1]])

    listed = logits.isfinite()
    assert listed.sum(1).tolist() == [size or len(model.vocabulary.words)] * 4
    assert torch.allclose(logits[listed], whole[:, shortlist.words][listed], atol=1e-3)
    assert shortlist.ids[shortlist.words].tolist() == list(range(len(shortlist.words)))
    assert shortlist.words[: len(SPECIALS)].tolist() == list(range(len(SPECIALS)))
    cat, camera = shortlist.ids[model.vocabulary.encode(["cat", "camera"])]
    assert listed[0, cat] and listed[2, camera]
    assert bool(listed[2, cat]) == (size == 0)


@pytest.mark.parametrize("fixed", [False, True])
def test_a_caption_is_the_same_alone_and_beside_another_photo(bundled, tokens, fixed):
    narrow = replace(Decoding.of(bundled.model.settings), shortlist=40)
    rows = [Record(CAT), Record(MAN), Record(CAT, control=("giraffe",))]
    together = sample.run(bundled.model, rows, tokens, options=replace(narrow, fixed=fixed))
    alone = [sample.run(bundled.model, [row], tokens, options=narrow)[0] for row in rows]
    assert [result.caption for result in together] == [result.caption for result in alone]
    assert "giraffe" in together[2].caption


def test_a_rare_word_that_fine_tuning_favours_is_still_written(bundled, tokens):
    model = deepcopy(bundled.model)
    rare = min(model.vocabulary.counts, key=model.vocabulary.counts.get)
    model.language_fc.bias.data[model.vocabulary.ids[rare]] += 30
    [result] = sample.run(model, [Record(CAT)], tokens)
    assert rare in result.caption.split()
