"""Shards and Checker on a real Ray, which is started once, on this machine, with two cores and the toy model."""

import json
import os
import signal
from pathlib import Path

import pytest
from shards import docs_example, pictures, read_table, write_img2dataset, write_parquet

from decap import cli
from decap.cli import InputError
from decap.pipeline import cluster

# Each of Ray's Python processes starts with this. A call to another host is noted, and stopped before it is made.
WATCH = """
import sys

def watch(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1"):
        with open({log!r}, "a") as log:
            print(host, sys.argv[0], file=log)
        raise PermissionError(host)

sys.addaudithook(watch)
open({log!r}, "a").close()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The folder that Ray was started in."""
    for name in "pyarrow", "webdataset", "ray.data":
        pytest.importorskip(name, reason="needs the extra `scale`")
    home = tmp_path_factory.mktemp("ray")
    (home / "watch").mkdir()
    (home / "watch" / "sitecustomize.py").write_text(WATCH.format(log=str(home / "hosts")))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, [home / "watch", cli.ROOT, cli.ROOT / "tests"])))
        with cluster.connected("local", num_cpus=2, num_gpus=0, object_store_memory=10**8):
            yield home
    assert (home / "hosts").read_text() == ""


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Mortal:
    """A Worker whose process is killed once: in 1.parquet, after the first batch of rows."""

    def __init__(self, worker):
        self.worker = worker

    def __call__(self, shard):
        def dying(rows, reader):
            for i, row in enumerate(rows):
                if i == 31 and shard.name.stem == "1" and not shard.path.with_name("killed").exists():
                    shard.path.with_name("killed").touch()
                    die()
                yield row

        self.worker._with_progress = dying
        return self.worker(shard)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_worker_is_killed_halfway_and_the_results_are_those_of_one_process(home, ask, monkeypatch):
    monkeypatch.chdir(home)
    Path("tars").mkdir()
    rows = pictures(80)
    write_img2dataset(Path("tars/0.tar"), rows[:20])
    write_parquet("tars/1.parquet", rows[20:70])
    write_parquet("tars/2.parquet", rows[70:])
    Path("tars/3.parquet").write_text("broken")
    flags = "--input tars --device cpu --drop-above 0.01".split()
    alone = ask(*flags, "--output-dir", "alone", "--write-back", "alone fixed")

    spread = cluster.spread
    monkeypatch.setattr(cluster, "spread", lambda worker, *rest: spread(Mortal(worker), *rest))
    Path("model.py").write_text("raise SystemExit('a module of the user was imported')")
    on_ray = ask(*flags, "--output-dir", "on ray", "--write-back", "on ray fixed", "--ray", "local")
    Path("model.py").unlink()

    assert Path("tars/killed").exists() and on_ray[2] == alone[2] == 1
    assert sorted(os.listdir("on ray")) == ["0.parquet", "1.parquet", "2.parquet", "summary.json"]
    found = [row for i in range(3) for row in read_table(f"on ray/{i}.parquet")]
    assert [int(row["key"]) for row in found] == list(range(80))
    for row, expected in zip(found, [row for i in range(3) for row in read_table(f"alone/{i}.parquet")]):
        assert (row["caption"], row["status"]) == (expected["caption"], expected["status"])
        assert row["suspicion"] == pytest.approx(expected["suspicion"], abs=1e-4)  # on another number of threads
    assert contents("on ray fixed") == contents("alone fixed")
    facts = json.loads(Path("on ray/summary.json").read_text())
    assert (facts["rows"], list(facts["broken"])) == (80, ["3.parquet"]) and facts["dropped"] > 0


def double_or_die(number):
    if number == 0:
        raise InputError("the disk is full")
    return die() if number == 1 else 2 * number


def test_an_item_that_always_kills_its_worker_is_given_up_and_a_refusal_stops_all(home):
    outcomes = dict(cluster.spread(double_or_die, [1, 2, 3], most=1))
    assert isinstance(outcomes.pop(1), cluster.Lost) and outcomes == {2: 4, 3: 6}
    with pytest.raises(InputError, match="^the disk is full$"):
        list(cluster.spread(double_or_die, [0]))


def test_the_docs_example_runs_on_ray_data(home, shapes, monkeypatch):
    import sample

    monkeypatch.chdir(home)
    Path("shards").mkdir()
    rows = [*pictures(9), ("99", b"no photo", "a red square")]
    write_parquet("shards/0.parquet", rows)
    toy = f'fn_constructor_kwargs=dict(checkpoint="{shapes / "best.pt"}", '
    exec(docs_example("ray").replace("fn_constructor_kwargs=dict(", toy), {})

    _, photos, captions = zip(*rows)
    expected = sample.load(shapes / "best.pt", "cpu").many(photos, captions)
    found = sorted(read_table("checked"), key=lambda row: row["id"])
    assert [(row["image"]["bytes"], row["decap_caption"], row["decap_status"]) for row in found] == [
        (photo, result.caption, result.status) for photo, result in zip(photos, expected)
    ]


def test_a_local_ray_keeps_to_this_machine(home):
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker.global_worker.node.all_processes
    assert (home / "hosts").read_text() == ""


@pytest.mark.parametrize("address", ["local", "auto"])
def test_ray_is_told_to_upload_nothing_and_to_count_no_gpu_that_torch_cannot_use(address, monkeypatch):
    ray = pytest.importorskip("ray", reason="needs the extra `scale`")
    from ray._private import ray_constants

    seen = {}
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    monkeypatch.setattr(
        ray, "init", lambda *_, **options: seen.update(options, uploads=ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV)
    )
    with cluster.connected(address):
        assert seen["uploads"] is False and seen.get("num_gpus") == (0 if address == "local" else None)


@pytest.mark.parametrize(
    "nodes, device, expected",
    [
        ([dict(CPU=2)], None, (2, dict(num_cpus=1))),
        ([dict(CPU=0), dict(CPU=16), dict(CPU=10)], None, (6, dict(num_cpus=4))),
        ([dict(CPU=4), dict(CPU=64, GPU=8), dict(CPU=8, GPU=1)], None, (9, dict(num_gpus=1, num_cpus=1))),
        ([dict(CPU=8, GPU=1)], "cpu", (2, dict(num_cpus=4))),
        ([{}], None, (1, dict(num_cpus=1))),
    ],
)
def test_there_is_a_worker_for_each_gpu_or_else_for_a_few_cores(nodes, device, expected):
    assert cluster.plan(nodes, device) == expected
