"""Spreading work over Ray: a worker for each GPU, or else for a few cores. One that dies is started again."""

import logging
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from decap import cli
from decap.cli import InputError

_CORES = 4  # for a worker without a GPU, at most. Beyond that, more workers gain more than more threads
_TRIES = 3  # for an item whose worker dies
_UPLOAD = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback, and look for no outside route
    "RAY_worker_niceness": "0",  # at Ray's 15, they all but stop beside any other busy program
}


class Lost(Exception):
    """What an item gives if its worker dies each time."""


@contextmanager
def connected(address: str, **options: Any) -> Iterator[None]:
    """To the cluster at an address, or to a new one on this machine for "local". The options are `ray.init`'s."""
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():  # the caller's own, which stays
        yield
        return
    try:
        # Under `uv run`, Ray would upload the current folder, with whatever photos and keys it holds.
        with patch.dict(os.environ, {_UPLOAD: "0"}), patch.object(ray_constants, _UPLOAD, False, create=True):
            if address == "local":
                _start_here(options)
            else:
                ray.init(address, logging_level=logging.ERROR, **options)
    except Exception as error:  # a start that takes too long raises no finer kind
        raise InputError(f"--ray {address}: {_last_line(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _start_here(options: dict[str, Any]) -> None:
    """A Ray that talks to no other host.

    Even with its dashboard and usage statistics off, Ray starts the dashboard's server, which asks three cloud metadata
    addresses where it is running. No option prevents that, so the server is left out. Looking for TPUs asks one too.
    """
    import ray
    import torch
    from ray._private import node, ray_constants

    if not torch.cuda.is_available():  # Ray counts the GPUs that the driver sees, even those that torch can't use
        options = dict(num_gpus=0) | options
    with (
        patch.dict(os.environ, _LOCAL),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server"),
    ):
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, logging_level=logging.ERROR, **options)


def plan(nodes: list[dict[str, float]], device: str | None) -> tuple[int, dict[str, int]]:
    """From each machine's resources: how many workers, and what each takes."""
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if gpus and device != "cpu":
        return gpus, dict(num_gpus=1, num_cpus=1)
    if device == "cuda":
        raise InputError("--device cuda: the cluster has no GPU")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]  # none: it has yet to grow
    each = max(1, min(_CORES, min(cores) // 2))
    return sum(count // each for count in cores), dict(num_cpus=each)


def _remote_class() -> type:
    """Ray puts the user's folder first on a worker's path, and it may hold a model.py. So ours goes before it.

    A local class travels by value, so the worker imports nothing of ours until then.
    """

    class Remote:
        def __init__(self, root: str | None, work: bytes) -> None:
            if root:
                sys.path.insert(0, root)
            self.work = pickle.loads(work)

        def ready(self) -> None:
            pass

        def do(self, item: Any) -> Any:
            return self.work(item)

    return Remote


def spread(
    work: Callable[[Any], Any], items: Sequence[Any], device: str | None = None, most: int | None = None
) -> Iterator[tuple[Any, Any]]:
    """(item, work(item)) for each, as they finish, on at most so many workers. Each worker has one copy of `work`."""
    import ray

    count, needs = plan([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
    root = None if cli.INSTALLED else str(cli.ROOT)
    path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    remote: Any = ray.remote(_remote_class()).options(
        max_restarts=-1,
        max_task_retries=_TRIES - 1,
        runtime_env={"env_vars": {"PYTHONPATH": path}} if root else None,
        **needs,
    )
    workers = [remote.remote(root, pickle.dumps(work)) for _ in range(min(count, len(items), most or count))]

    waiting, left = deque(items), len(items)
    # A worker gets an item only once it is running: on a busy cluster, some may never be.
    running = {worker.ready.remote(): (worker, None) for worker in workers}
    try:
        while left:
            [finished], _ = ray.wait(list(running))
            worker, item = running.pop(finished)
            outcome = _outcome(finished)
            if item is None and isinstance(outcome, Lost):
                raise InputError(f"--ray: a worker didn't start: {outcome}")
            if waiting:
                following = waiting.popleft()
                running[worker.do.remote(following)] = worker, following
            if item is not None:
                left -= 1
                yield item, outcome
    finally:
        for worker in workers:
            ray.kill(worker)


def _outcome(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):  # without Ray's traceback in its message
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        return Lost(_last_line(error))


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:200]
