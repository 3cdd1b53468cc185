"""The installed package, as setup.py writes it. .ci/run checks a real wheel."""

import ast
import os
import subprocess
import sys

import pytest

import setup


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    setup.write_package(folder / "decap")
    return folder


@pytest.fixture
def python(site, tmp_path):
    """Runs code in a user's folder that has a module of its own under each of our names."""
    for path in (site / "decap").iterdir():
        (tmp_path / f"{path.stem}.py").write_text("MINE = True")

    def run(code, *args):
        command = [sys.executable, "-c", code, *map(str, args)]
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("flat", "installed"),
    [
        ("from noise import Edit", "from decap.noise import Edit"),
        ("    import sample  # late", "    from decap import sample  # late"),
        ("import model as m", "from decap import model as m"),
        ("from dataclasses import replace\nimport textwrap", "from dataclasses import replace\nimport textwrap"),
    ],
)
def test_only_imports_of_our_own_modules_change(flat, installed):
    assert setup.inside_package(flat) == installed


def test_the_package_has_no_tests_and_imports_nothing_of_ours_by_a_bare_name(site):
    files = list((site / "decap").rglob("*.py"))
    names = {path.stem for path in files}
    assert {"sample", "train", "evaluate", "data", "page"} <= names
    assert not names & {"test_decap", "conftest", "setup"}
    ours = {path.stem for path in (site / "decap").iterdir()} | {"experiments"}
    for path in files:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                assert not {str(module).split(".")[0] for module in modules} & ours, f"{path}:{node.lineno}"


def test_a_users_own_model_py_and_ours_leave_each_other_alone(python):
    code = """
import sys, model
from decap import evaluate, sample
sample.load(sys.argv[1], "cpu").model.settings, sample.Record, evaluate.tokenize
print(model.MINE, [name for name, module in list(sys.modules.items()) if vars(module).get("MINE")])
"""
    assert python(code, setup.ROOT / "tests" / "release" / "last_default.pt") == "True ['model']\n"


def test_the_installed_command_runs_a_script(python, tmp_path):
    (tmp_path / "x.csv").write_text("image,caption\na.jpg,a dog\nb.jpg,a cat\n")
    out = python(
        "from decap.cli import launch; launch()", "evaluate", "--predictions", "x.csv", "--references", "x.csv"
    )
    assert "CIDEr" in out and "100.00" in out
