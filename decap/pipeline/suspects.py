"""The page for shards: their most suspect rows, to look at, under the summary."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from decap.english import prefix
from decap.pipeline import parquet, results
from decap.pipeline.shards import Shard
from decap.pipeline.worker import Worker
from decap.result import FAILED, UNJUDGED
from decap.review import page

MOST = 200  # rows


def entries(shards: list[Shard], worker: Worker) -> list[page.Entry]:
    """Each has its number in its shard, as in the results."""
    wanted: dict[int, set[int]] = defaultdict(set)  # a shard's place in the list: the numbers of its rows
    for _, place, number in heapq.nsmallest(MOST, _ranks(shards, worker.output_dir)):
        wanted[place].add(number)

    found = []
    for place, numbers in sorted(wanted.items()):
        shard = shards[place]
        pairs = zip(results.read(shard.results_in(worker.output_dir)), worker.reader(shard).rows(), strict=False)
        for cells, row in islice(pairs, max(numbers)):
            if cells["row"] in numbers and results.is_about(cells, row):
                name = str(shard.name) if row.key is None else f"{shard.name}: {row.key}"
                photo = row.photo["bytes"] if isinstance(row.photo, Mapping) else row.photo
                head, _ = prefix.split(cells["caption"], worker.options["prefix"])
                found.append(page.Entry(cells["row"], name, row.given, photo, results.result_of(cells), prefix=head))
    return found


def _ranks(shards: list[Shard], output_dir: Path) -> Iterator[tuple[float, int, int]]:
    for place, shard in enumerate(shards):
        for cells in parquet.cells(shard.results_in(output_dir), ["row", "status", "suspicion"]):
            if cells["status"] not in (FAILED, UNJUDGED):
                yield -(cells["suspicion"] or 0), place, cells["row"]
