"""Makes the module names of earlier releases import: `import judge` and `from decap import judge` give one module."""

import os
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from decap.legacy.moved import HOMES, MOVED, SCRIPTS, forward

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_INSTALLED = os.path.exists(os.path.join(_PACKAGE, "sample.py"))  # setup.py puts the scripts into the package
_ROOT = _PACKAGE if _INSTALLED else os.path.dirname(_PACKAGE)


class _Alias:
    """A loader that gives another module."""

    def __init__(self, home: str) -> None:
        self.home = home

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.home)


class _Forwarding(SourceFileLoader):
    """A loader whose module also answers to the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        _add_moved_names(module)
        super().exec_module(module)


def _is_ours(file: str | None) -> bool:
    folder = os.path.dirname(os.path.realpath(file or ""))
    return bool(file) and (folder == _ROOT or os.path.join(folder, "").startswith(_PACKAGE + os.sep))


def _short(name: str) -> str:
    """The name that a module had in a checkout of 0.2, as the tables have it."""
    old = name.removeprefix("decap.")
    return old if old.startswith("review.") else old.rpartition(".")[2]


def _add_moved_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = forward(_short(module.__name__))


def _answers_to_bare(name: str) -> bool:
    """Only in a checkout, and never in place of a user's own module. A mere folder, such as cache/, is none."""
    if _INSTALLED or _ROOT not in [os.path.realpath(entry) for entry in sys.path]:
        return False
    found = PathFinder.find_spec(name)
    return found is None or found.origin is None or _is_ours(found.origin)


def _home_of(name: str) -> str | None:
    old = name.removeprefix("decap.")
    if name.startswith("decap."):
        home = old if old in SCRIPTS else HOMES.get(old)
        return f"decap.{home}" if home in SCRIPTS and _INSTALLED else home
    if name.startswith("review.") and sys.modules.get("review") is sys.modules.get("decap.review"):
        return HOMES.get(name, f"decap.{name}")
    if name in HOMES and "." not in name and _answers_to_bare(name):
        return f"decap.{name}"
    return None


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        home = _home_of(name)
        if home and home != name:
            loader: Any = _Alias(home)
            return ModuleSpec(name, loader)
        if _short(name) in MOVED:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and _is_ours(spec.origin):
                spec.loader = _Forwarding(name, spec.origin)
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in SCRIPTS:  # one of them may be what is importing the package
        if _is_ours(getattr(sys.modules.get(name), "__file__", None)):
            _add_moved_names(sys.modules[name])


def stand_for(name: str, home: str) -> None:
    """For a script whose code has moved: run `home` as the command, or be it when imported."""
    if name == "__main__":
        runpy.run_path(os.path.join(os.path.dirname(_PACKAGE), *home.split(".")) + ".py", run_name=name)
    else:
        sys.modules[name] = import_module(home)
