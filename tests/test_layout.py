"""The top level is the owner's, each layer imports only from those before it, and the forking guide is true."""

import ast
import pkgutil
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from decap.cli import ROOT

GUIDE = (ROOT / "docs" / "forking.md").read_text("utf-8")
SCRIPTS = {"data", "evaluate", "model", "noise", "sample", "train"}
# Each imports only from the scripts, and from those before it.
LAYERS = """__init__ cli result settings english files images dataset migrations recipe checking rows
captioner pictures training review pipeline commands __main__""".split()


@pytest.fixture(scope="module")
def imports():
    """Each module of ours, with those of ours that it imports anywhere in its source."""
    files = [*(ROOT / f"{name}.py" for name in SCRIPTS), *ROOT.glob("decap/**/*.py")]
    modules = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}
    found = {}
    for module, file in modules.items():
        names = set()
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
            elif isinstance(node, ast.Constant) and str(node.value).startswith("decap."):  # an import by a string
                names.add(node.value)
        found[module] = names & set(modules)
    return found


def test_the_top_level_holds_the_owners_files_and_no_others():
    assert {file.stem for file in ROOT.glob("*.py")} == SCRIPTS | {"test_decap", "setup", "fit_judge"}


DOORS = {
    "model": {"decap.migrations.checkpoints"},
    "sample": {"decap.commands.sample", "decap.captioner"},
    "evaluate": {"decap.commands.evaluate"},
    "train": {"decap.commands.train", "decap.training.runs"},
}


def test_the_scripts_import_one_another_in_one_direction_and_the_package_only_by_their_doors(imports):
    order = ["noise", "data", "model", "sample", "evaluate", "train"]
    for i, script in enumerate(order):
        assert imports[script] - set(order[:i]) == DOORS.get(script, set()), script


def test_the_package_has_no_circle_of_imports_and_each_layer_builds_on_those_before_it(imports):
    TopologicalSorter({module: imports[module] for module in set(imports) - SCRIPTS}).prepare()  # raises on a circle
    for module in set(imports) - SCRIPTS:
        for name in imports[module] - SCRIPTS:
            assert LAYERS.index(name.split(".")[1]) <= LAYERS.index(module.split(".")[1]), (module, name)


def test_every_function_that_the_guide_names_is_there():
    names = re.findall(r"`(\w+\.(?!py`|md`)[\w.]+)`", GUIDE)
    assert len(names) > 15
    for name in names:
        assert pkgutil.resolve_name(name) is not None
    files = re.findall(r"`(decap/[\w/.]*)`", GUIDE)
    assert len(files) > 10 and [file for file in files if not (ROOT / file).exists()] == []


def test_the_guides_fifth_operation_is_learned_and_used(shapes, tmp_path):
    for file in ROOT.glob("*.py"):
        shutil.copy(file, tmp_path)
    source = (ROOT / "noise.py").read_text("utf-8")
    for diff in re.findall(r"(?s)```diff\n(.*?)```", GUIDE):
        lines = diff.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] in kept) for kept in (" -", " +"))
        assert source.count(before) == 1
        source = source.replace(before, after)
    (tmp_path / "noise.py").write_text(source, "utf-8")

    (tmp_path / "cache").mkdir()
    shutil.copytree(shapes / "shapes", tmp_path / "cache" / "shapes")
    for line in re.findall(r"(?m)^python (.*swap.*)", GUIDE):
        done = subprocess.run(f"{sys.executable} {line}", shell=True, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "[SWAP " in done.stdout and done.stdout.splitlines()[-1] in GUIDE
