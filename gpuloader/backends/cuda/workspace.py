"""The GPU's workspace: it brings columns to the device, and notes work on one queue."""

from __future__ import annotations  # or those of inner functions are evaluated for each chunk

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.base import Backend, Output, Workspace
from gpuloader.backends.cpu.arrays import HostOutput
from gpuloader.backends.cpu.dali import DaliDecoder, decode_rows_on_host
from gpuloader.backends.cuda import handover, jpeg, passes
from gpuloader.backends.cuda.device import Held
from gpuloader.backends.cuda.edits import run_edits
from gpuloader.backends.cuda.leases import Lease, LeasePool
from gpuloader.backends.cuda.queue import Event, Queue
from gpuloader.backends.cuda.resident import Residents
from gpuloader.backends.cuda.to_jax import Loans
from gpuloader.core import gather
from gpuloader.core.column import BFLOAT16, Column, DeviceData, all_alike, packed_offsets, same_shapes, sizes_of
from gpuloader.core.edits import Edits
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import Pass
from gpuloader.native import jit

runtime = cupy.cuda.runtime

_UINT8 = np.dtype(np.uint8)
_RAGGED_HEADROOM = 1.25  # so that the next batch, of another size, fits the same block
_RESIDENT_ROW_BYTES = 32  # a smaller row costs no more to upload than its offset
_ONE_THREAD_BYTES = 1 << 20


@dataclass(eq=False)
class Shared:
    """What the workspaces of one back end have in common."""

    index: int
    decoder: str
    scratch_limit_bytes: int
    chunk_limit_bytes: int
    pool: LeasePool
    loans: Loans
    residents: Residents
    host: Backend  # for the columns that stay on the host
    dali: DaliDecoder | None
    user_stream: Held  # one for all of the user's functions, which may keep arrays from call to call


class CudaWorkspace(Workspace):
    """Used with its device current. Errors from CUDA may surface in any method."""

    def __init__(self, shared: Shared, queue: Queue) -> None:
        self.decoded = Counter()
        self.scratch_limit_bytes, self.chunk_limit_bytes = shared.scratch_limit_bytes, shared.chunk_limit_bytes
        self.queue = queue
        self._shared = shared
        self._leases: list[Lease] = []
        self._unordered: set[Lease] = set()  # the queue has yet to wait for their last readers
        self._outputs: set[Lease] = set()  # `finish` may take these without a copy
        self._user_stream = ExitStack()

    @property
    def device_bytes(self) -> int:
        return self.queue.needed_bytes + sum(lease.slot.block.size_bytes for lease in self._leases)

    def staging(self, size_bytes: int) -> np.ndarray:
        return self.queue.staging(size_bytes)

    def empty(self, shapes: np.ndarray, dtype: np.dtype, temporary: bool = False) -> Column:
        dtype = np.dtype(dtype)
        offsets, total = packed_offsets(shapes)
        if dtype.kind not in "biufc" and dtype != BFLOAT16:
            return Column(np.empty(total, dtype), offsets, shapes)
        if temporary:
            return Column(DeviceData(self.queue.temporary(total * dtype.itemsize), total, dtype), offsets, shapes)
        ragged = len(shapes) and not all_alike(shapes)
        lease = self._shared.pool.lend(total * dtype.itemsize, _RAGGED_HEADROOM if ragged else 1.0)
        self._leases.append(lease)
        self._unordered.add(lease)
        self._outputs.add(lease)
        return Column(DeviceData(lease.slot.block.address, total, dtype, lease), offsets, shapes)

    def scratch(self) -> AbstractContextManager[None]:
        return self.queue.scope(spare_pinned_bytes=self.scratch_limit_bytes // 16)

    def decode_cost(self, encoded: Column, windows: np.ndarray) -> np.ndarray:
        if self._shared.decoder == "host":
            return 2 * sizes_of(_pixel_shapes(windows))
        assert encoded.headers is not None
        own_bytes = DaliDecoder.scratch_bytes(encoded) if self._shared.dali else jpeg.scratch_bytes(encoded, windows)
        return _decoding_bytes(windows, encoded.headers["baseline"], own_bytes)

    def decode(self, encoded: Column, windows: np.ndarray, out: Column | None = None) -> Column:
        assert encoded.headers is not None
        shapes, baseline = _pixel_shapes(windows), encoded.headers["baseline"].tolist()
        if self._shared.decoder == "host" or not any(baseline):
            pixels = self._decode_on_host(self._readable_on_host(encoded), windows, np.arange(len(encoded)))
            if out is None:
                return self._on_device(pixels)
            self.copy(pixels, out)
            return out
        out = self.empty(shapes, _UINT8, temporary=True) if out is None else self._writable(out)
        reasons: dict[int, str] = {}

        def by_host(rows: np.ndarray) -> Callable[[], None]:
            files = self._readable_on_host(encoded.take(rows))  # now, since a download would wait for the kernels

            def decode() -> None:
                try:
                    self.copy(self._decode_on_host(files, windows[rows], rows), out.take(rows))
                except BadRows as bad:
                    reasons.update(bad.reasons)

            return decode

        taken = sum(baseline)
        if self._shared.dali:
            path, taken, left = "dali", len(out), self._decode_by_dali(self._shared.dali, encoded, windows, out)
        elif all(baseline):
            path, left = "kernels", jpeg.decode(self.queue, self._on_device(encoded), windows, out)
        else:
            path, left, rows = "kernels", np.zeros(len(out), bool), np.flatnonzero(baseline)
            others = by_host(np.flatnonzero(np.logical_not(baseline)))
            files = self._on_device(encoded.take(rows))
            left[rows] = jpeg.decode(self.queue, files, windows[rows], out.take(rows), meanwhile=others)
        if declined := sum(left.tolist()):
            by_host(np.flatnonzero(left))()
        if reasons:
            raise BadRows(dict(sorted(reasons.items())), damaged=True)
        self.decoded[path] += taken - declined
        return out

    def run_pass(self, plan: Pass, source: Column, out: Column) -> None:
        if len(out):
            passes.run_pass(self.queue, plan, self._on_device(source), self._writable(out))

    def edit(self, edits: Edits, first: Column, second: Column) -> None:
        run_edits(self.queue, edits, self._on_device(first), self._writable(second))

    def copy(self, source: Column, out: Column) -> None:
        if not out.on_device:
            gather.copy_rows(self._readable_on_host(source), out)
        elif len(out):
            passes.copy_rows(self.queue, self._on_device(source), self._writable(out))

    def to_host(self, column: Column) -> Column:
        if not column.on_device:
            staged = self.queue.is_staged(column.host)
            return replace(gather.packed_copy(column), headers=column.headers) if staged else column
        offsets, total = packed_offsets(column.shapes)
        if not total:
            return Column(np.empty(0, column.dtype), offsets, column.shapes, headers=column.headers)
        with self.scratch():
            packed = self._on_device(column)
            if not column.is_packed:
                packed = self.empty(column.shapes, column.dtype, temporary=True)
                self.copy(column, packed)
            start = passes.address(packed) + int(packed.offsets[0]) * column.dtype.itemsize
            data = self.queue.download(start, total * column.dtype.itemsize).view(column.dtype)
        return Column(data, offsets, column.shapes, headers=column.headers)

    def own_array(self, column: Column) -> Any:
        stream = self._shared.user_stream
        self._shared.pool.record_releases(only=stream.ptr)
        data = self._output(column).data
        assert isinstance(data, DeviceData)
        runtime.streamWaitEvent(stream.ptr, self.queue.record().ptr)
        self._shared.pool.add_reader([data.owner], stream.ptr, stream)
        # Leaving a `with` goes back to the enclosing one's stream, and forgets one that was made current by `use`.
        self._user_stream.callback(cupy.cuda.get_current_stream().use)
        self._user_stream.enter_context(stream.value)
        shape = column.shapes[0].tolist() if len(column) else [0] * column.rank
        return handover.wrap(data, self._shared.index).reshape(len(column), *shape)

    def adopt(self, array: Any) -> Column:
        found = handover.unwrap(array)
        if found is None:
            with self._shared.host.workspace() as host:
                return host.adopt(array)
        array, dtype = found
        if array.device.id != self._shared.index:
            raise ValueError(
                f"An array on cuda:{array.device.id} was given to a loader on cuda:{self._shared.index}. "
                "Move it there, or pass that GPU as the loader's device."
            )
        shapes = same_shapes(array.shape[0], array.shape[1:])
        out, packed = self.empty(shapes, dtype), cupy.ascontiguousarray(array)
        # Copied on the stream that made it, so that the user may change it in their next call.
        stream, lease = cupy.cuda.get_current_stream(), self._leases[-1]
        for event in lease.slot.events:
            runtime.streamWaitEvent(stream.ptr, event.ptr)
        if array.nbytes:
            kind = runtime.memcpyDeviceToDevice
            runtime.memcpyAsync(passes.address(out), packed.data.ptr, array.nbytes, kind, stream.ptr)
        self._unordered.remove(lease)
        copied = Event()
        runtime.eventRecord(copied.ptr, stream.ptr)
        self.queue.follow(copied)
        self.queue.keep((array, packed))
        return out

    def finish(self, columns: Sequence[Column], on_host: bool = False) -> Output:
        self._user_stream.close()
        finished = []
        for column in columns:
            if column.is_numeric and not on_host:
                finished.append(self._output(column, reuse=True))
            elif column.on_device:
                finished.append(self.to_host(column))
            else:
                with self._shared.host.workspace() as host:
                    finished += host.finish([column]).columns
        if on_host:
            return HostOutput(finished)
        self._order_all()
        shared = self._shared
        return handover.DeviceOutput(finished, self.queue.record(), shared.pool, shared.loans, shared.index)

    def leave(self) -> None:
        """Send what is left, so that whatever this workspace touched is free after one event."""
        self._user_stream.close()
        self._order_all()
        done = self.queue.record()
        for lease in self._leases:
            lease.slot.events = [done]
        self._leases.clear()
        self._outputs.clear()

    def _output(self, column: Column, reuse: bool = False) -> Column:
        """The rows, packed into a lease that nothing else uses."""
        column = gather.in_native_order(column)
        if not (reuse and self._is_whole_output(column)):
            source, column = column, self.empty(column.shapes, column.dtype)
            self.copy(source, column)
        assert isinstance(column.data, DeviceData)
        self._outputs.remove(column.data.owner)
        return column

    def _is_whole_output(self, column: Column) -> bool:
        data = column.data
        if not isinstance(data, DeviceData) or not isinstance(data.owner, Lease) or data.owner not in self._outputs:
            return False
        offsets, total = packed_offsets(column.shapes)
        return total == data.size and offsets.tobytes() == column.offsets.tobytes()

    def _writable(self, column: Column) -> Column:
        # The wait comes as late as it can, so that a slow consumer does not hold up the decoding before it.
        assert isinstance(column.data, DeviceData)
        if not isinstance(owner := column.data.owner, Lease):
            self.queue.keep(owner)
        elif owner in self._unordered:
            self._order(owner)
        return column

    def _order(self, lease: Lease) -> None:
        self._unordered.remove(lease)
        for event in lease.slot.events:
            if not event.done:
                self.queue.follow(event)

    def _order_all(self) -> None:
        for lease in list(self._unordered):
            self._order(lease)

    def _on_device(self, column: Column) -> Column:
        data = column.data
        if isinstance(data, DeviceData):
            if not isinstance(data.owner, Lease):
                self.queue.keep(data.owner)
            return column
        sizes, item_bytes = column.sizes, data.itemsize
        start, end, total = _extent(column.offsets, sizes)
        if not total:
            return replace(column, data=DeviceData(self.queue.temporary(0), 0, data.dtype), offsets=sizes)
        worth_keeping = column.lasting and total * item_bytes >= _RESIDENT_ROW_BYTES * len(column)
        if worth_keeping and (resident := self._shared.residents.find(data, self.queue)):
            return replace(column, data=resident, lasting=False)
        dense = end - start < total or (end - start == total and total * item_bytes < _ONE_THREAD_BYTES)
        if dense or self.queue.is_staged(data):
            rows, offsets = data[start:end], column.offsets - start if start else column.offsets
        elif column.rank == 0:
            rows, offsets = data[column.offsets], np.arange(total)
        else:
            rows, offsets = (
                self.queue.staging(total * item_bytes, temporary=True).view(data.dtype),
                sizes.cumsum() - sizes,
            )
            gather.copy_rows(column, Column(rows, offsets, column.shapes))
        uploaded = DeviceData(self.queue.upload(rows), rows.size, data.dtype)
        return Column(uploaded, offsets, column.shapes, headers=column.headers)

    def _readable_on_host(self, column: Column) -> Column:
        return self.to_host(column) if column.on_device else column

    def _decode_on_host(self, files: Column, windows: np.ndarray, rows: np.ndarray) -> Column:
        """The pixels of files on the host, in pinned memory. `rows` are their places in the chunk."""
        shapes = _pixel_shapes(windows)
        offsets, total = packed_offsets(shapes)
        pixels = Column(self.queue.staging(total, temporary=True), offsets, shapes)
        decode_rows_on_host(files, windows, pixels, rows)
        self.decoded["host"] += len(rows)
        return pixels

    def _decode_by_dali(self, dali: DaliDecoder, encoded: Column, windows: np.ndarray, out: Column) -> np.ndarray:
        """Gives True for the rows that DALI left."""
        left = np.ones(len(encoded), bool)
        for rows, images in dali.decode(self._readable_on_host(encoded)):
            assert encoded.headers is not None
            addresses = np.array([images[index].data_ptr() for index in range(len(rows))], np.int64)
            heights, widths = (encoded.headers[side][rows].astype(np.int64) for side in ("height", "width"))
            base = int(addresses.min())
            data = DeviceData(base, int((addresses + heights * widths * 3).max()) - base, _UINT8)
            whole = Column(data, addresses - base, (heights * widths * 3)[:, None])
            self.run_pass(Pass(_crops(widths, windows[rows]), 3), whole, out.take(rows))
            self.queue.wait()  # DALI reuses the images' memory as soon as they are dropped, on streams of its own
            left[rows] = False
        return left


# These are compiled to keep the GIL, which NumPy gives up for each step on over 500 rows.
@jit()
def _extent(offsets: np.ndarray, sizes: np.ndarray) -> tuple[int, int, int]:
    """Where the first of the rows starts, where the last ends, and their total size."""
    start, end, total = 1 << 62, 0, 0
    for row in range(len(sizes)):
        start, end, total = min(start, offsets[row]), max(end, offsets[row] + sizes[row]), total + sizes[row]
    return start, end, total


@jit()
def _decoding_bytes(windows: np.ndarray, on_device: np.ndarray, scratch_bytes: np.ndarray) -> np.ndarray:
    """Each row's pixels, and its decoder's scratch memory or else the pinned pixels and their twin."""
    costs = np.empty(len(windows), np.int64)
    for row in range(len(windows)):
        pixel_bytes = windows[row, 2] * windows[row, 3] * 3
        costs[row] = pixel_bytes + (scratch_bytes[row] if on_device[row] else 2 * pixel_bytes)
    return costs


@jit()
def _pixel_shapes(windows: np.ndarray) -> np.ndarray:
    shapes = np.empty((len(windows), 3), np.int64)
    for row in range(len(windows)):
        shapes[row, 0], shapes[row, 1], shapes[row, 2] = windows[row, 2], windows[row, 3], 3
    return shapes


def _crops(widths: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The geometry that shows each window of RGB images of these widths."""
    top, left, *size = windows.T
    zero, one = np.zeros_like(widths), np.ones_like(widths)
    window = ((top * widths + left) * 3, one, widths * 3, one * 3, *size)
    return np.column_stack([*window, *size, zero, zero, one, one, zero, zero, *size, *size])
