"""Save a labelled grid of some random images of a dataset."""

import argparse
from pathlib import Path

from gpuloader.cli import opening


def add_arguments(parser: argparse.ArgumentParser) -> None:
    opening.add_path(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="default: preview.png")
    parser.add_argument("--count", type=int, default=16, help="default: 16")
    parser.add_argument("--column", help="default: the first column of images")


def run(options: argparse.Namespace) -> int:
    dataset = opening.open_dataset(options, shuffle=True)
    dataset.show(options.out, options.count, options.column or next(iter(opening.image_columns(dataset)), None))
    print(f"Saved {options.out}")
    return 0
