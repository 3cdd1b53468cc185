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
TOOL = "decap.review", "decap.pipeline"
# The only imports, all inside functions, that lead to code which builds on the importer.
HAND_OVERS = {
    ("decap.commands.flags", "decap.commands.shards"),
    ("decap.commands.flags", "decap.commands.data_set"),
    ("sample", "decap.rows"),
    ("sample", "decap.checking.careful"),
}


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
        found[module] = names & set(modules)
    return found


def test_the_top_level_holds_the_owners_files_and_no_others():
    assert {file.stem for file in ROOT.glob("*.py")} == SCRIPTS | {"test_decap", "setup", "fit_judge"}


def test_the_method_is_defined_in_the_scripts():
    homes = dict(noise="noise", apply_edits="model", losses="train", Trainer="train", paper_loop="sample")
    for name, script in (homes | dict(bleu="evaluate", cider="evaluate")).items():
        assert re.search(rf"(?m)^(def|class) {name}\b", (ROOT / f"{script}.py").read_text("utf-8")), name


def test_but_for_the_hand_overs_there_is_no_circle_of_imports_and_the_method_never_imports_the_tool(imports):
    edges = {(module, name) for module, names in imports.items() for name in names}
    assert HAND_OVERS <= edges
    layered = TopologicalSorter()
    for module, name in edges - HAND_OVERS:
        layered.add(module, name)
        assert module.startswith((*TOOL, "decap.commands")) or not name.startswith(TOOL), (module, name)
    layered.prepare()  # raises on a circle


def loaded_by(*arguments):
    """The modules that a command imports, and its standard error."""
    command = [sys.executable, "-v", *map(str, arguments)]
    errors = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    return set(re.findall(r"(?m)^import '([\w.]+)'", errors)), errors


def test_one_photos_caption_does_not_pass_through_the_tool(shapes):
    loaded, errors = loaded_by("sample.py", "--checkpoint", shapes / "best.pt", "--image", shapes / "shapes" / "0.png")
    assert "decap.commands.terminal" in loaded and "Traceback" not in errors
    assert not [name for name in loaded if name.startswith((*TOOL, "decap.files"))]


@pytest.mark.parametrize(
    "flags, message",
    [("--image none.jpg", "no such photo"), ("--input none.csv", "none.csv"), ("--image x --steps 0", "--steps must")],
)
def test_a_quick_refusal_does_not_wait_for_torch(flags, message):
    loaded, errors = loaded_by("sample.py", *flags.split())
    assert re.search(f"(?m)^error: .*{message}", errors) and "decap.commands.flags" in loaded and "torch" not in loaded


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
    shutil.copytree(ROOT / "decap", tmp_path / "decap")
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
