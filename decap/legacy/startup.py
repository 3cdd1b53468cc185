"""Lets a program begin with `import records`. setup.py installs this text as decap.pth, which Python runs as it starts.

One environment may serve several checkouts, so it imports nothing until one of our names is asked for, and then
turns to the checkout that is on the path. finder.py does the rest.
"""

import os
import sys

OLD_NAMES = """backbones batches cache cli clues compat corpus data denoise doubting downloads drafts editing evaluate
evidence fit_judge headers json_layouts judge metrics model moved noise pairing photo_ids photos records rereading
result retyping review sample settings sheets shortlist show siglip slips standin starts tensors text traces train
trainer vision""".split()


def _checkouts() -> list[str]:
    marks = "sample.py", "decap/legacy/finder.py"
    folders = [entry for entry in sys.path if isinstance(entry, str)]
    return [folder for folder in folders if all(os.path.isfile(os.path.join(folder, mark)) for mark in marks)]


class Hook:
    def __init__(self, editable: list[str]) -> None:
        self.editable = editable  # the checkout that was installed with -e, if any

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name == "decap":
            from importlib.machinery import PathFinder

            for folders in _checkouts(), sys.path, self.editable:
                spec = PathFinder.find_spec(name, folders)
                if spec and spec.origin:  # not a mere folder of that name, such as the clone itself
                    return spec
        elif name in OLD_NAMES and "decap" not in sys.modules and _checkouts():
            from decap.legacy.finder import Finder

            return Finder().find_spec(name)
        return None
