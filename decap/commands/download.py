"""data.py beside the package: download a named data set."""

import argparse
import shutil
from pathlib import Path

from data import COCO, KARPATHY, SETS
from decap.cli import InputError, warn
from decap.files.downloads import bytes_left, download

_BYTES = {KARPATHY: 250_000_000, COCO[0]: 13_700_000_000, COCO[1]: 6_800_000_000}  # unpacked, rounded up


def _check_room(urls: list[str], folder: Path) -> None:
    need = sum(bytes_left(url, folder, _BYTES[url]) for url in urls if url in _BYTES)
    free = shutil.disk_usage(folder).free
    message = f"{folder}: this needs {need / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
    if need > free:
        raise InputError(f"{message}. See --data-dir")
    if need > 0:
        warn(message)


def main() -> None:
    parser = argparse.ArgumentParser(description="Download what can be downloaded of a data set.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--data-dir", type=Path, help="default: data/NAME")
    args = parser.parse_args()
    folder = args.data_dir or Path("data") / args.name
    folder.mkdir(parents=True, exist_ok=True)
    if args.name.startswith("flickr"):
        warn(f"Flickr's photos come by request form or from Kaggle. Put them anywhere under {folder}")
    urls = SETS[args.name][1]
    _check_room(urls, folder)
    for url in urls:
        download(url, folder)
