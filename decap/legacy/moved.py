"""Where the modules and names of earlier releases now live. finder.py follows these tables."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

SCRIPTS = "data", "evaluate", "model", "noise", "sample", "train"

_PACKAGES = {
    "decap": "cli corpus result retyping review settings show starts text traces",
    "decap.files": "downloads headers json_layouts pairing photo_ids records sheets",
    "decap.images": "backbones cache photos siglip vision",
    "decap.legacy": "compat moved",
    "decap.ours": "clues doubting drafts evidence fit_judge judge rereading shortlist slips standin",
}
# An old module: the one that took its place.
HOMES = {old: f"{package}.{old}" for package, modules in _PACKAGES.items() for old in modules.split()}
HOMES |= {"review.compat": "decap.legacy.page", "tensors": "model", "metrics": "evaluate"}
HOMES |= {"batches": "train", "trainer": "train", "denoise": "sample", "editing": "sample"}

# A module: {another: the names that went there}. Those in decap.legacy are adapters for names that were replaced.
MOVED: dict[str, dict[str, str]] = {
    "cli": {"__main__": "launch"},
    "evaluate": {
        "cli": "InputError atomic some warn",
        "files.pairing": "Item items match pair",
        "files.photo_ids": "is_photo_name",
        "files.records": "Record files_read read",
    },
    "fit_judge": {
        "legacy.checkpoints": "MARGIN",
        "ours.cases": "MOST_SENTENCES SAME_MEANING SAME_PHOTOS SLIPS Slipper",
    },
    "judge": {"ours.scorers": "REWRITES WRONG_SHARE Weights"},
    "model": {"noise": "REPLACE Trace apply", "sample": "traces_of"},
    "noise": {"ours.borrowing": "Lender"},
    "records": {
        "files.folders": "shared_sidecars",
        "files.headers": "COLUMNS columns",
        "files.photo_ids": "SUFFIXES photos_in",
        "legacy.rows": "json_rows table_rows to_records",
    },
    "sample": {
        "cli": "InputError MAX_STEPS",
        "data": "features_of",
        "files.records": "Record find_photos photos_in read",
        "images.vision": "Backbone cached",
        "legacy.compat": """Flagged Pinned best_slot careful denoise doubt encoded given_start hidden likeliest_slips
            new_words our_loop our_pass propose random_start result_of surest""",
        "model": "mask_of",
        "noise": "Edit",
        "ours.careful": "by_rule",
        "ours.decoding": "ROOM SHORTLIST SURE favour_given_words forbid_neighbours penalise_repeats",
        "ours.doubting": "DOUBT FAVOUR MISFIT STRAY chances_wrong flag_boldly flag_suspects op_chances",
        "ours.drafts": "best_edit sureness",
        "ours.judge": "Verdict",
        "ours.rereading": "blank_photo",
        "ours.slips": "DOUBLED",
        "result": "CHANGED KEPT MISMATCH UNJUDGED",
        "retyping": "retype",
        "review.batch": "stream",
        "review.command": "main",
        "settings": "Settings",
        "starts": "controls",
        "text": "PAD SPECIALS is_tag_list lacks_spaces sentences words",
        "traces": "with_articles_mended",
    },
    "settings": {"legacy.checkpoints": "BEFORE_IT_EXISTED", "legacy.compat": "WITH_TEXT_TOWER"},
    "show": {
        "files.records": "Record",
        "legacy.page": "STYLE write_page",
        "noise": "ANSI Edit",
        "review.outputs": "as_json inert results_file",
    },
    "starts": {"sample": "from_noise"},
    "text": {"retyping": "retype"},
    "train": {
        "cli": "atomic",
        "corpus": "training_set",
        "devices": "WORKERS",
        "images.vision": "Backbone CLIP DINO SIGLIP has_bf16",
        "legacy.compat": "WITH_TEXT_TOWER _FirstBatches",
        "model": "load_checkpoint save_checkpoint",
        "options": "backbone_for settings_for",
        "ours.evidence": "Embed Evidence",
        "ours.preparing": "stand_ins_for",
        "runs": "new_model prepared_model",
        "settings": "DATASETS PAPER SIZES",
    },
    "vision": {"images.backbones": "dinov2 network", "images.cache": "photo_stamp", "images.photos": "MAX_PIXELS"},
}


def forward(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module. A name's new home is imported only when that name is asked for."""

    def find(name: str) -> Any:
        for home, names in MOVED.get(module, {}).items():
            if name in names.split():
                return getattr(import_module(f"decap.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
