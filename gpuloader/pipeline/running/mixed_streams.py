"""A mix of inputs whose lengths are not known until they end."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.order.interleave import Interleave
from gpuloader.pipeline.running.chunk import Chunk, join
from gpuloader.pipeline.running.indexed import SameTypes
from gpuloader.pipeline.running.run import Run
from gpuloader.pipeline.running.streams import Stream

_MOST_ROWS = 4096  # of a chunk


def empty_input(number: int) -> UsageError:
    return UsageError(
        f"mix: dataset {number} is empty, so it cannot give its share. Leave it out, or give it weight 0."
    )


def mixed(
    inputs: Sequence[Callable[[int], Stream]], finite: Sequence[int], order: Interleave, run: Run
) -> Iterator[Chunk]:
    """Ends with the row that completes the first pass of the last `finite` input, if there is one."""
    check, unfinished, position = SameTypes("mix"), set(finite), 0

    def again_and_again(number: int) -> Iterator[Chunk]:
        for count in itertools.count():
            chunk = None
            for chunk in inputs[number](count)(run):
                yield check(number, chunk)
            if chunk is None:
                raise empty_input(number)
            unfinished.discard(number)
            if finite and not unfinished:
                return

    readers = list(map(again_and_again, range(len(inputs))))
    held = list(map(next, readers))
    while True:
        # Up to where the first of the held chunks runs out.
        owners, _ = order(np.arange(position, position + min(sum(map(len, held)), _MOST_ROWS)))
        places = [np.flatnonzero(owners == number) for number in range(len(held))]
        ends = [at[len(chunk) - 1] + 1 for at, chunk in zip(places, held, strict=True) if len(at) >= len(chunk)]
        owners = owners[: min(ends, default=len(owners))]
        counts = np.bincount(owners, minlength=len(held)).tolist()
        pieces = [chunk.take(np.arange(count)) for chunk, count in zip(held, counts, strict=True) if count]
        yield join(pieces).take(owners.argsort(kind="stable").argsort())
        position += len(owners)
        for number, count in enumerate(counts):
            rest = held[number]
            if (
                chunk := rest.take(np.arange(count, len(rest))) if count < len(rest) else next(readers[number], None)
            ) is None:
                return
            held[number] = chunk
