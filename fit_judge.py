"""Fit a checkpoint's judge again: python fit_judge.py out/best.pt --dataset captions.csv --images photos/"""

from decap import cli
from decap.checking.fit_judge import main

if __name__ == "__main__":
    cli.run(main)
