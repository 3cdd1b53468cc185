"""A photo's shortlist gives Language-FC's own logits, and is the same whatever photos are beside it."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

import sample
from decap.captioner import run_rows
from decap.cli import ROOT
from decap.files.records import Record
from decap.recipe.decoding import Decoding
from decap.recipe.shortlist import Shortlisted

CAT, MAN = ROOT / "assets" / "cat.jpg", ROOT / "assets" / "example.jpg"


@pytest.fixture(scope="module")
def tokens(bundled):
    return {path: features.numpy() for path, features in bundled.backbone.features([CAT, MAN])}


@pytest.mark.parametrize("size", [0, 100])
@torch.no_grad()
def test_it_has_the_models_logits_for_a_photos_own_words_and_bars_the_others(bundled, tokens, size):
    model = bundled.model
    stored = list(model.state_dict())
    photos = model.see(torch.stack([torch.from_numpy(features) for features in tokens.values()]))
    short = Shortlisted(model, photos, [sample.Draft(["a"])], Decoding(shortlist=size))
    h = torch.randn(4, model.settings.width, generator=torch.Generator().manual_seed(0))
    owners = torch.tensor([0, 0, 1, 1])
    logits = short.word_logits(h, photos, owners)
    whole = model.word_logits(h, photos, owners)[:, model.vocabulary.encode(short.vocabulary.words)]

    listed = logits.isfinite()
    assert listed.sum(1).tolist() == [size or len(model.vocabulary.words)] * 4
    assert torch.allclose(logits[listed], whole[listed], atol=1e-3)
    cat, camera = short.vocabulary.encode(["cat", "camera"])
    assert listed[0, cat] and listed[2, camera]
    assert bool(listed[2, cat]) == (size == 0)
    assert model.language_fc.weight.shape[0] == len(model.vocabulary.words) > 8000
    assert list(model.state_dict()) == stored


def test_a_caption_is_the_same_alone_and_beside_another_photo(bundled, tokens):
    narrow = replace(Decoding.of(bundled.model.settings), shortlist=40)
    rows = [Record(CAT), Record(MAN), Record(CAT, control=("giraffe",))]
    together = run_rows(bundled.model, rows, tokens, options=narrow)
    alone = [run_rows(bundled.model, [row], tokens, options=narrow)[0] for row in rows]
    assert [result.caption for result in together] == [result.caption for result in alone]
    assert "giraffe" in together[2].caption


def test_a_rare_word_that_fine_tuning_favours_is_still_written(bundled, tokens):
    model = deepcopy(bundled.model)
    rare = min(model.vocabulary.counts, key=model.vocabulary.counts.get)
    model.language_fc.bias.data[model.vocabulary.ids[rare]] += 30
    [result] = run_rows(model, [Record(CAT)], tokens)
    assert rare in result.caption.split()
