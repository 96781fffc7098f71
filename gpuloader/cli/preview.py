"""Save a labelled grid of some random images of a dataset, with their annotations, passing over bad samples."""

import argparse
import sys
from pathlib import Path
from typing import Any

import gpuloader as ds
from gpuloader.cli import formats, opening
from gpuloader.core import checks, values
from gpuloader.datasets.grid import MOST_IMAGES, decoded, draw_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats.add_path(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="default: preview.png")
    parser.add_argument("--count", type=int, default=16, help="default: 16")
    parser.add_argument("--column", help="default: the first column of images")


def run(options: argparse.Namespace) -> int:
    count = checks.integer("preview", "--count", options.count, 1, MOST_IMAGES)
    dataset = formats.open_dataset(options, shuffle=True)
    encoded = opening.image_columns(dataset)
    column = options.column or next(iter(encoded), None)
    if column and column in encoded:
        dataset = decoded(dataset, column)
    rows, bad = _good_rows(dataset, count)
    if not rows:
        raise ValueError(f"None of the {bad:,} samples can be shown. `gpuloader verify` says why.")
    draw_rows(dataset, rows, column).save(options.out)
    if bad:
        print(f"Bad samples passed over: {bad:,}. `gpuloader verify` lists them all.", file=sys.stderr)
    print(f"Saved {options.out}")
    return 0


def _good_rows(dataset: ds.Dataset, count: int) -> tuple[list[tuple[Any, ...]], int]:
    """The first `count` good rows, and how many bad ones were met."""
    rows: list[tuple[Any, ...]] = []
    bad = 0
    for chunk in opening.read_through(dataset, None):
        good = chunk.without_failures()
        bad += len(chunk) - len(good)
        if len(good):
            rows += zip(*(values.rows_of(good.columns[name]) for name in dataset.get_col_names()), strict=True)
        if len(rows) >= count:
            break
    return rows[:count], bad
