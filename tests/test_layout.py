"""The method never imports the tool, and the forking guide is true."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module

from decap.cli import ROOT

GUIDE = (ROOT / "docs" / "forking.md").read_text("utf-8")


def test_the_method_loads_none_of_the_tool():
    script = "import sys, noise, model, sample; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "denoise" in loaded and not {"records", "data", "batches", "show", "review", "compat"} & set(loaded)


def test_there_is_no_circle_of_imports():
    """Imports inside functions count too. Only a script's hand-over to its command doesn't."""
    imports = {}
    for file in [*ROOT.glob("*.py"), *ROOT.glob("review/*.py")]:
        source = file.read_text("utf-8").partition('if __name__ == "__main__":')[0]
        names = imports.setdefault(".".join(file.relative_to(ROOT).with_suffix("").parts), set())
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    order = list(TopologicalSorter(imports).static_order())  # raises on a circle
    assert order.index("noise") < order.index("sample") < order.index("review.command")


def test_every_function_that_the_guide_names_is_there():
    names = re.findall(r"`(\w+)\.(?!py`|md`)([\w.]+)`", GUIDE)
    assert len(names) > 15
    for module, path in names:
        found = import_module(module)
        for name in path.split("."):
            found = getattr(found, name)


def test_the_guides_fifth_operation_is_learned_and_used(shapes, tmp_path):
    for file in ROOT.glob("*.py"):
        shutil.copy(file, tmp_path)
    shutil.copytree(ROOT / "review", tmp_path / "review")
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
