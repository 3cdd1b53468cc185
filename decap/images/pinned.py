"""Where the backbones' weights come from, and how one set of them is told from another."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open

from data import CLIP as CLIP
from data import digest as digest
from decap.cli import InputError, warn

DINO = "facebook/dinov2-small"
SIGLIP = "google/siglip-base-patch16-224"
OPENAI_MEAN = [0.48145466, 0.4578275, 0.40821073]


class Pinned(NamedTuple):
    """All that we need to know of a backbone before it has a photo to look at."""

    revision: str
    megabytes: int
    sha256: str  # as `digest` gives it
    width: int
    patches: int  # along one side
    mean: list[float]
    std: list[float]
    size: int = 224
    repo: str = ""  # on the hub, where that isn't the backbone's name
    file: str = "model.safetensors"
    others: tuple[str, ...] = ()  # files that are downloaded with it


PINNED = {
    CLIP: Pinned(
        revision="977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        megabytes=599,
        sha256="3d6cca18ff8f11c701086c70abca49886d3561b64521d361fa318db127760234",  # of the photo tower
        width=768,
        patches=14,
        mean=OPENAI_MEAN,
        std=[0.26862954, 0.26130258, 0.27577711],
        repo="timm/vit_base_patch16_clip_224.openai",
        file="open_clip_model.safetensors",
    ),
    SIGLIP: Pinned(
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        megabytes=813,
        sha256="0affd08fe12786e4d0a5154c7a81200e4f30e120a15f3959d4a260232062bf23",
        width=768,
        patches=14,
        mean=[0.5, 0.5, 0.5],
        std=[0.5, 0.5, 0.5],
        others=("spiece.model",),
    ),
    DINO: Pinned(
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        megabytes=88,
        sha256="ccd419ac811ea299eaedadf84b6a16cea1b17f326a19e5b2771218bbb38f47a4",
        width=384,
        patches=16,
        mean=[0.485, 0.456, 0.406],
        std=[0.229, 0.224, 0.225],
    ),
}
CLIP_BOTH_TOWERS = "b34bdcd9765df03eb9de0b739593fd9b75bf62043a54ca9fcaa9b65880a74726"  # its `file_digest`


def hub_file(name: str, file: str | None = None) -> str:
    """A pinned backbone's weights, or another of its files. A commit never changes, so the cache answers alone."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    pinned = PINNED[name]
    repo, file = pinned.repo or name, file or pinned.file
    stored = try_to_load_from_cache(repo, file, revision=pinned.revision)
    if isinstance(stored, str):
        return stored
    if file == pinned.file:
        warn(f"downloading {name} ({pinned.megabytes} MB), once")
        for other in pinned.others:  # first, so that whoever has the weights has all that works offline
            hub_file(name, other)
    return hf_hub_download(repo, file, revision=pinned.revision)


@contextmanager
def loading(name: str, file: str | Path | None) -> Iterator[None]:
    """Each library has its own errors. They become one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{file or name}: {root_cause(error)}"
        raise InputError(f"no weights for {name} ({cause}). Pass a local file with --backbone-weights") from error


def root_cause(error: BaseException) -> str:
    """The first line of the error that set off the others. The hub's own message only says that something failed."""
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return (earlier and root_cause(earlier)) or str(error).strip().partition("\n")[0][:300]


def file_digest(file: str) -> str:
    with safe_open(file, "pt") as stored:
        return digest((key, stored.get_tensor(key)) for key in sorted(stored.keys()))
