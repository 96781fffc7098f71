"""Read and decode every sample, and list the bad ones. The exit status is 1 if there are any."""

import argparse
import sys
import warnings

from gpuloader.cli import formats, opening
from gpuloader.datasets.grid import decoded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats.add_path(parser)


def run(options: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*`gpuloader verify` lists them")
        dataset = formats.open_for_checking(options)
    for name in opening.image_columns(dataset):
        dataset = dataset if name in dataset.step.owners else decoded(dataset, name)
    rows = bad = 0
    for chunk in opening.read_through(dataset, "Verifying"):
        rows += len(chunk)
        for error in chunk.errors[chunk.failed] if chunk.errors is not None else ():
            print(error, flush=True)
            bad += 1
    print(f"{bad:,} of {rows:,} samples are bad.", file=sys.stderr)
    return int(bad > 0)
