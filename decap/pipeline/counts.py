"""The counts of samples that img2dataset and DataComp keep beside shards. Their tools find no shard without them.

NAME_stats.json has one shard's `successes`, and sizes.json the number for each shard of its folder.
"""

import json
from pathlib import Path
from typing import Any

from decap.files import guards
from decap.pipeline.shards import SIZES, Shard


def read(path: Path) -> dict[str, Any]:
    """Empty where it holds no JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def write_stats(source: Path, folder: Path, dropped: int) -> None:
    stats = read(source)
    for holder, name in (stats, "count"), (stats, "successes"), (stats.get("status_dict"), "success"):
        if isinstance(holder, dict) and isinstance(holder.get(name), int):
            holder[name] -= dropped
    _write(source, folder, stats)


def write_sizes(dropped: dict[Shard, int], write_back: Path) -> None:
    """`dropped` has each shard that this run wrote. Another stays listed only if an earlier run wrote it."""
    counts = {shard.path: count for shard, count in dropped.items()}
    for source, folder in {shard.sizes: write_back / shard.name.parent for shard in dropped if shard.sizes}.items():
        earlier, sizes = read(folder / SIZES), {}
        for name, size in read(source).items():
            if source.parent / name in counts:
                sizes[name] = size - counts[source.parent / name] if isinstance(size, int) else size
            elif name in earlier and (folder / name).exists():
                sizes[name] = earlier[name]
        _write(source, folder, sizes)


def _write(source: Path, folder: Path, content: dict[str, Any]) -> None:
    """With the source's own bytes, unless a count has changed."""
    old = source.read_bytes()
    new = json.dumps(content, indent=4 if b"\n" in old.strip() else None).encode()
    with guards.private_file(folder / source.name, [source]) as part:
        part.write_bytes(old if content == read(source) else new)
    guards.remember(folder / source.name, source.parent)
