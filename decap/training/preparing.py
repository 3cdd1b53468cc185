"""Before a run with a text tower (ours, not the paper's): the words' vectors, and stand-ins for missing photos."""

import numpy as np
import torch

from decap.checking import fit_judge
from decap.recipe.corpus import Corpus
from decap.recipe.evidence import Embed, Evidence
from decap.recipe.network import OurDECap
from decap.recipe.standin import StandIns


def read_vocabulary(model: OurDECap, texts: Corpus, embed: Embed, init: OurDECap | None) -> None:
    """Give a new model its word evidence, and any judge of the model that it is fine-tuned from."""
    assert model.evidence is not None
    _fit_evidence(model.evidence, model, texts.photos, embed, init)
    if init is None:
        model.evidence.start_embeddings(model.language_fc.weight)
        return
    model.evidence.start_new_words(model.language_fc.weight, len(init.vocabulary.words))
    if init.judge and model.settings.judged and init.backbone["shape"] == model.backbone["shape"]:
        model.judge = fit_judge.widened(init.judge, len(model.vocabulary.words))


def _fit_evidence(
    evidence: Evidence, model: OurDECap, photos: list[np.ndarray], embed: Embed, init: OurDECap | None
) -> None:
    some = np.stack(photos[:: len(photos) // 2000 + 1])  # plenty to find their centre
    evidence.fit(model.vocabulary.words, torch.from_numpy(some), embed, init.evidence if init else None)


def stand_ins_for(model: OurDECap, texts: Corpus, embed: Embed) -> StandIns | None:
    if len(texts.photos) == len(texts.captions):
        return None
    evidence = model.evidence
    if evidence is None:  # the stand-ins need the words' vectors all the same
        evidence = Evidence(len(model.vocabulary.words), *model.backbone["shape"])
        _fit_evidence(evidence, model, texts.photos, embed, None)
    encoded = [model.vocabulary.encode(caption) for caption in texts.captions]
    return StandIns(encoded, texts.owners, texts.photos, evidence)
