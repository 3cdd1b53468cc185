"""What a run's two folders hold already. It replaces only what it made from the same shards, and removes nothing else.

A file is ours if the guards remember it. Failing that, as after a move or on another machine, its content must show it.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from decap.cli import InputError
from decap.files import guards
from decap.pipeline import counts, results, shards
from decap.pipeline.shards import Broken, Found, Shard
from decap.pipeline.worker import Worker

SUMMARY = "summary.json"
_LOCK = ".decap.lock"


def copied(found: Found, write_back: Path | None) -> dict[Path, Path]:
    """The source of each file that is written back."""
    sources = {}
    for shard in found.shards:
        for file in *shard.files, shard.stats, shard.sizes:
            if file and write_back:
                sources[write_back / shard.name.with_name(file.name)] = file
    return sources


# Before any work


def check_ours(found: Found, worker: Worker, output_dir: Path, write_back: Path | None) -> list[Path]:
    """Refuses what is another's. Gives the results that may be: a damaged file, or release 0.3's of other bytes."""
    unclear = []
    for shard in found.shards:
        if not _may_replace(shard, shard.results_in(output_dir)):
            unclear.append(shard.results_in(output_dir))
        if write_back:
            _check_copies(shard, write_back / shard.name.parent, worker)
    for target, source in copied(found, write_back).items():
        if source.suffix == ".json" and _is_unknown(target, source.parent) and not _counts_ours(target, source):
            raise _refusal(target, f"made from {source}", "--write-back")
    _check_summary(found, output_dir)
    return unclear


def _check_summary(found: Found, output_dir: Path) -> None:
    file = output_dir / SUMMARY
    summary = counts.read(file)
    if os.path.lexists(file) and not {"rows", "shards", "histogram", "worst_above"} <= summary.keys():
        raise _refusal(file, "a summary of shards", "--output-dir")
    if not summary.get("rows") or any(shard.results_in(output_dir).exists() for shard in found.shards):
        return
    for other in shards.files_under(output_dir, but=found.folder):
        footer = results.footer(other) or {}
        if not _is_within(footer, found):
            raise _refusal(file, f"about {found.folder} but {footer['folder']}", "--output-dir")


def _is_within(footer: dict, found: Found) -> bool:
    """Whether a result may be of a shard under the input. Release 0.3's don't say."""
    return "folder" not in footer or Path(footer["folder"]).is_relative_to(os.path.realpath(found.folder))


def _is_unknown(path: Path, source: Path) -> bool:
    return os.path.lexists(path) and not guards.is_ours(path, source)


def _may_replace(shard: Shard, file: Path) -> bool:
    if not _is_unknown(file, shard.path.parent):
        return True
    footer = results.footer(file)
    if footer == {} or not file.is_file():
        raise _refusal(file, "a result file", "--output-dir")
    if footer is None:  # it is damaged
        with file.open("rb") as content:
            size = content.seek(0, os.SEEK_END)
            content.seek(max(0, size - 2**20))
            return not size or b'"first_problem"' in content.read()
    if footer.get("folder") == os.path.realpath(shard.path.parent):
        return True
    is_same = shard.path.is_file() and footer["shard"]["sha256"] == guards.file_sha256(shard.path)
    if "folder" in footer and not is_same:
        raise _refusal(file, f"about {shard.path} but a shard in {footer['folder']}", "--output-dir")
    return is_same


def _check_copies(shard: Shard, folder: Path, worker: Worker) -> None:
    unknown = [file for file in shard.files if _is_unknown(folder / file.name, shard.path.parent)]
    if not unknown:
        return
    # Rows that a moved copy lacks went by another --drop-above. From one that has changed, the user took them out.
    is_moved = not any(guards.was_changed(folder / file.name) for file in unknown)
    ours = []
    with suppress(Broken):
        copies, _ = worker.copies(shard, None if is_moved else worker.drop_above)
        ours = [copy.source for copy in copies if copy.is_at(folder / copy.source.name, any_dropped=is_moved)]
    for file in unknown:
        if file not in ours:
            raise _refusal(folder / file.name, f"a copy of {file} as DECap left it", "--write-back")


def _counts_ours(target: Path, source: Path) -> bool:
    """Whether it has the source's keys, beside the copy of a shard that it counts. That copy has passed already."""
    names = counts.read(target).keys()
    stem = target.name.removesuffix("_stats.json")
    counted = names if target.name == shards.SIZES else [stem + suffix for suffix in shards.SUFFIXES]
    is_beside = any((target.parent / name).exists() for name in counted)
    return is_beside and bool(names) and names <= counts.read(source).keys()


def _refusal(path: Path, what: str, flag: str) -> InputError:
    return InputError(f"{path}: is not {what}, and would be overwritten. Move it, or name another {flag}")


# During the run


@contextmanager
def held(folders: list[Path], written: list[Path]) -> Iterator[None]:
    """Keeps other runs out of these folders. So at the end, any half of a `written` file is a killed worker's."""
    with ExitStack() as stack:
        for folder in folders:
            try:
                stack.enter_context(FileLock(folder / _LOCK, timeout=0))
            except Timeout as error:
                raise InputError(f"{folder}: another run is writing there. Wait for it, or name another") from error
            stack.callback(_remove, folder / _LOCK)
        stack.callback(_remove_halves, written)
        yield


def _remove_halves(written: list[Path]) -> None:
    """As `data.atomic` names them."""
    ours = {(path.parent, f".{path.name[:40]}") for path in written}
    for folder in {folder for folder, _ in ours}:
        for part in folder.glob(".*.????????.part"):
            if (folder, part.name.rsplit(".", 2)[0]) in ours:
                _remove(part)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


# After it


def left_over(found: Found, done: list[Shard], folder: Path, output_dir: Path) -> list[Path]:
    """The results or copies in `folder` that an earlier run made of a shard which is now gone or broken."""
    finished = {shard.name.with_suffix("") for shard in done}
    given = {shard.name.with_suffix("") for shard in found.shards}
    old = []
    for file in shards.files_under(folder, but=found.folder):
        name = file.relative_to(folder)
        stem, source = name.with_suffix(""), found.folder / name
        if file.suffix.lower() not in shards.SUFFIXES or not (found.is_all or stem in given):
            continue
        if stem in finished:  # but a.parquet may have become a.tar
            is_old = folder != output_dir and not source.exists() and guards.is_ours(file, source.parent)
        else:
            is_old = _had_results(source, found, output_dir / name) or guards.is_ours(file, source.parent)
        if is_old:
            old.append(file)
    return old


def _had_results(source: Path, found: Found, place: Path) -> bool:
    footer = results.footer(place.with_suffix(".parquet")) or {}
    return bool(footer) and (_is_within(footer, found) or footer["folder"] == os.path.realpath(source.parent))
