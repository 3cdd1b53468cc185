"""The page for shards: their most suspect rows, to look at, under the summary."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from decap.english.text import words
from decap.pipeline import results
from decap.pipeline.shards import Shard
from decap.pipeline.worker import Worker
from decap.result import Doubt, Result
from decap.review import page

MOST = 200  # rows


def write(path: Path, shards: list[Shard], worker: Worker, summary: list[str]) -> None:
    wanted: dict[int, set[int]] = defaultdict(set)  # a shard's place in the list: the numbers of its rows
    for _, place, number in heapq.nsmallest(MOST, _ranks(shards, worker.output_dir)):
        wanted[place].add(number)

    entries: list[page.Entry] = []
    for place, numbers in sorted(wanted.items()):
        shard = shards[place]
        pairs = zip(results.read(shard.results_in(worker.output_dir)), worker.rows(shard), strict=False)
        for cells, row in islice(pairs, max(numbers)):
            if cells["row"] in numbers:
                name = f"{shard.name}, row {cells['row']}" + ("" if row.key is None else f": {row.key}")
                photo = row.photo["bytes"] if isinstance(row.photo, Mapping) else row.photo
                entries.append(page.Entry(len(entries) + 1, name, cells["original"], photo, _result(cells)))
    page.write(path, entries, "", summary=[*summary, f"The {len(entries)} most suspect rows:"], read_only=True)


def _ranks(shards: list[Shard], output_dir: Path) -> Iterator[tuple[float, int, int]]:
    for place, shard in enumerate(shards):
        for cells in results.read(shard.results_in(output_dir), ["row", "status", "suspicion"]):
            if results.is_judged(cells):
                yield -(cells["suspicion"] or 0), place, cells["row"]


def _result(cells: dict[str, Any]) -> Result:
    """A result file has no edits. Without them, doubts can be placed only where no word came or went."""
    start = words(cells["original"])
    doubts = []
    if len(start) == len(words(cells["caption"])):
        for doubt in json.loads(cells["doubts"]):
            doubts.append(Doubt(doubt["at"], doubt["word"], doubt["suspicion"], doubt["alternatives"]))
    return Result(start, [], cells["caption"], cells["suspicion"], cells["status"], doubts)
