"""The fixtures of tests/. Each imports what it needs, so a test of files never waits for torch."""

import functools
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from decap import dataset

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session", autouse=True)
def own_notes(tmp_path_factory):
    """The notes on which files are ours stay out of the developer's cache folder."""
    from decap.files import guards

    guards.NOTES = tmp_path_factory.mktemp("made")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a script in this process, and gives (standard output, standard error, exit status or message)."""

    def run(script, *args):
        monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
        capsys.readouterr()
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as stop:
            return *capsys.readouterr(), stop.code
        return *capsys.readouterr(), 0

    return run


@pytest.fixture(scope="session")
def fit():
    """Trains on the CPU with train.py's flags. Bad input raises InputError."""

    def run(*flags):
        import train

        train.train(train.arguments([*map(str, flags), "--device", "cpu"]))

    return run


@pytest.fixture(scope="session")
def shapes(tmp_path_factory, fit):
    """A folder with a model trained on `shapes`, best.pt, and the pictures in shapes/.

    Training takes most of a minute. To keep the folder between runs, name one in DECAP_TEST_SHAPES.
    """
    folder = Path(os.environ.get("DECAP_TEST_SHAPES") or tmp_path_factory.mktemp("shapes")).resolve()
    if not (folder / "ready").exists():
        fit("--dataset=shapes", "--recipe=ours", "--epochs", 10, "--out-dir", folder, "--cache-dir", folder, "--resume")
        (folder / "ready").touch()
    return folder


@pytest.fixture(scope="session")
def alone(shapes):
    """Runs Python in `alone.folder`, which has only the seven files, and the toy model that they have trained."""
    folder = shapes / "alone"

    def run(line, check=True):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [sys.executable, *shlex.split(line)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    with FileLock(shapes / "alone.lock"):
        folder.mkdir(exist_ok=True)
        for name in "model.py noise.py train.py sample.py evaluate.py data.py test_decap.py requirements.txt".split():
            if not (folder / name).exists() or (folder / name).read_bytes() != (ROOT / name).read_bytes():
                shutil.copy(ROOT / name, folder)
        if not (folder / "ready").exists():
            run("train.py --dataset shapes --device cpu --resume")
            (folder / "ready").touch()
    run.folder = folder
    return run


@pytest.fixture(scope="session")
def unseen(shapes):
    """The shapes model, the test pictures' records, and their features."""
    import sample

    captioner = sample.load(shapes / "best.pt", "cpu")
    rows = [row for row in dataset.toy("shapes", shapes / "shapes") if row.split == "test"]
    return captioner.model, rows, dataset.features_of(rows, shapes / "shapes", captioner.backbone, shapes)


@pytest.fixture
def ask(command, shapes):
    """Runs sample.py with the shapes model."""
    return functools.partial(command, "sample.py", "--checkpoint", shapes / "best.pt")


@pytest.fixture
def own(shapes, unseen, tmp_path):
    """train.py's flags for a small caption file of one's own."""
    lines = [f"{row.image_id},{row.caption}" for row in unseen[1][:60]]
    (tmp_path / "own.csv").write_text("\n".join(["image,caption", *lines]))
    flags = ["--dataset", tmp_path / "own.csv", "--images", shapes / "shapes", "--cache-dir", tmp_path / "cache"]
    return [*flags, *"--backbone pixels --size tiny --batch-size 8 --epochs 4".split()]


@pytest.fixture(scope="session")
def bundled():
    """The default model."""
    import sample

    return sample.load(device="cpu")


@pytest.fixture(scope="session")
def flickr8k():
    """The model of version 0.1."""
    import sample

    return sample.load(ROOT / "assets" / "flickr8k.pt", "cpu")
