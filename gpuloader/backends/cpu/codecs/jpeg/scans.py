"""Reading one scan of a progressive JPEG, down to the window's last row.

A block's coefficients are kept only inside the window. For every block, a 64-bit mask says which are not zero, by
zigzag index, and that is all that a refining scan needs to find its way: libjpeg visits each coefficient instead.
"""

import numpy as np

from gpuloader.backends.cpu.codecs.jpeg.huffman import TARGETS, refill
from gpuloader.backends.cpu.codecs.jpeg.idct import BLOCK_BYTES
from gpuloader.backends.cpu.codecs.jpeg.tables import END_OF_BLOCK, VALUE_BITS, VALUES, advance_of, search
from gpuloader.formats.fields import integers
from gpuloader.native import simd
from gpuloader.native.simd import Lanes, load_u8, load_u16, lowest_bit, shift_down, store_u16, top_bits

# One component. All sizes count its blocks.
PLANE = integers(
    *("across", "down"),  # in an MCU
    *("rows", "columns"),  # that hold pixels
    *("first_row", "end_row", "first_column", "end_column"),  # the window's MCUs
    *("coefficients", "masks"),  # addresses
    *("table", "dc"),  # in this scan: its Huffman table's address, or 0 if it takes no part; its last DC
)
SCAN = integers(
    *("stream", "spare_block"),  # addresses
    "interval",  # MCUs in a restart segment
    *("first", "last"),  # zigzag indices
    "refines",  # whether it adds one bit to what is known
    "shift",  # the place of its lowest bit
    *("rows", "columns"),  # the MCUs to read
    "interleaved",
)

# For each byte, the places of its set bits, one in each byte of a word.
_SET_BITS = np.array([int.from_bytes([bit for bit in range(8) if byte >> bit & 1], "little") for byte in range(256)])


@simd.macro
def _load_i64(address: Lanes) -> Lanes:
    return address.load(64)


@simd.macro
def _store_i64(address: Lanes, value: Lanes) -> None:
    address.store(value)


@simd.macro
def _ones(value: Lanes) -> Lanes:
    return value.ones()


@simd.inlined
def _row_of_blocks(plane: np.void, y: int) -> tuple[int, int]:
    """Where the row's first block would be kept, and how many are kept from `first_column` on."""
    count = plane["end_column"] - plane["first_column"]
    start = plane["coefficients"] + ((y - plane["first_row"]) * count - plane["first_column"]) * BLOCK_BYTES
    return start, count if y >= plane["first_row"] else 0


@simd.inlined
def _symbol(table: int, bits: int) -> tuple[int, int, int]:
    """The length, which is 0 if no code fits, the advance and the value, which is right in its low 16 bits."""
    entry = table + VALUES + 4 * top_bits(bits, VALUE_BITS)
    length = load_u8(entry)
    if length:
        return length, load_u8(entry + 1), top_bits(bits, length) + load_u16(entry + 2)
    symbol, length, value = search(table, bits)
    advance = advance_of(symbol) if length else END_OF_BLOCK
    return length, advance, symbol >> 4 if advance == END_OF_BLOCK else value


@simd.inlined
def _peek(bits: int, size: int) -> int:
    """The top 0 to 63 bits."""
    return shift_down(shift_down(bits, 1), 63 - size)


@simd.inlined
def _append(taken: int, size: int, bits: int, count: int, source: int) -> tuple[int, int, int, int]:
    """Move up to 63 bits onto the end of `taken`."""
    while size > count:
        taken, size = taken << count | _peek(bits, count), size - count
        bits, count, source = refill(bits << count, np.int64(0), source)
    return taken << size | _peek(bits, size), bits << size, count - size, source


@simd.internal
def read_dc(scan: np.void, planes: np.ndarray, starts: np.ndarray) -> bool:
    bits = count = source = limit = segment = left = 0
    for row in range(scan["rows"]):
        for column in range(scan["columns"]):
            if left == 0:
                source, limit = scan["stream"] + starts[segment], scan["stream"] + starts[segment + 1]
                bits, count, segment, left = 0, 0, segment + 1, scan["interval"]
                for plane in planes:
                    plane["dc"] = 0
            left -= 1
            for plane in planes:
                if plane["table"] == 0:
                    continue
                across, down = (plane["across"], plane["down"]) if scan["interleaved"] else (1, 1)
                for y in range(row * down, (row + 1) * down):
                    start, kept = _row_of_blocks(plane, y)
                    for x in range(column * across, (column + 1) * across):
                        is_kept = np.uint64(x - plane["first_column"]) < np.uint64(kept)
                        block = start + x * BLOCK_BYTES if is_kept else scan["spare_block"]
                        bits, count, source = refill(bits, count, source)
                        if scan["refines"]:
                            length = 1
                            store_u16(block, load_u16(block) | top_bits(bits, 1) << scan["shift"])
                        else:
                            length, advance, value = _symbol(plane["table"], bits)
                            if length == 0:
                                return False
                            plane["dc"] += value
                            store_u16(block, plane["dc"] << scan["shift"])
                        bits, count = bits << length, count - length
            if source - (count >> 3) > limit:
                return False
    return True


@simd.inlined
def _first_values(
    scan: np.void, table: int, block: int, bits: int, count: int, source: int
) -> tuple[int, int, int, int, int]:
    """Gives the new coefficients' mask, and how many blocks have ended with this one, or -1 on damage."""
    index, last, shift, mask = scan["first"] - 1, scan["last"], scan["shift"], 0
    while index < last:
        bits, count, source = refill(bits, count, source)
        length, advance, value = _symbol(table, bits)
        bits, count = bits << length, count - length
        if advance == END_OF_BLOCK:
            size = value & 15
            return mask, (1 << size) + _peek(bits, size) if length else -1, bits << size, count - size, source
        index += advance
        store_u16(block + 2 * TARGETS[np.uint64(index)], value << shift)
        mask |= np.int64(value & 0xFFFF != 0) << (index & 63)
    return mask, 1 if index == last else -1, bits, count, source


@simd.inlined
def _new_values(
    scan: np.void, table: int, block: int, zeros: int, bits: int, count: int, source: int
) -> tuple[int, int, int, int, int, int, int]:
    """As `_first_values`, where runs count only `zeros`. Also gives the last index and the bits passed on the way."""
    places = end = scan["spare_block"] + BLOCK_BYTES
    for start in range(0, 64, 8):
        byte = shift_down(zeros, start) & 255
        _store_i64(end, _SET_BITS[np.uint64(byte)] + start * 0x0101010101010101)
        end += _ones(byte)
    index, last, shift, mask, corrections = scan["first"] - 1, scan["last"], scan["shift"], 0, 0
    while index < last:
        bits, count, source = refill(bits, count, source)
        length, advance, value = _symbol(table, bits)
        bits, count = bits << length, count - length
        places += advance
        if places > end:
            size = value & 15
            ended = (1 << size) + _peek(bits, size) if length and advance == END_OF_BLOCK else -1
            return mask, ended, index, corrections, bits << size, count - size, source
        passed = index + advance
        index = load_u8(places - 1)
        corrections, bits, count, source = _append(corrections, index - passed, bits, count, source)
        store_u16(block + 2 * TARGETS[np.uint64(index)], value << shift)
        mask |= (value & 1) << index
    return mask, 1, index, corrections, bits, count, source


@simd.inlined
def _correct(block: int, known: int, corrections: int, shift: int) -> None:
    """Move each known coefficient away from zero if its bit is set. The last of them has the lowest bit."""
    corrections <<= -_ones(known) & 63
    while corrections:
        place = block + 2 * TARGETS[np.uint64(lowest_bit(known))]
        value = load_u16(place)
        store_u16(place, value + ((1 - 2 * (value >> 15)) << shift & corrections >> 63))
        known, corrections = known & known - 1, corrections << 1


@simd.internal
def read_ac(scan: np.void, plane: np.void, starts: np.ndarray) -> bool:
    bits = count = source = limit = segment = left = ended = 0
    table, band = plane["table"], (2 << scan["last"]) - (1 << scan["first"])
    for y in range(scan["rows"]):
        start, kept = _row_of_blocks(plane, y)
        for x in range(scan["columns"]):
            if left == 0:
                source, limit = scan["stream"] + starts[segment], scan["stream"] + starts[segment + 1]
                bits, count, segment, left, ended = 0, 0, segment + 1, scan["interval"], 0
            left -= 1
            is_kept = np.uint64(x - plane["first_column"]) < np.uint64(kept)
            block = start + x * BLOCK_BYTES if is_kept else scan["spare_block"]
            place = plane["masks"] + 8 * (y * scan["columns"] + x)
            mask, new = _load_i64(place), 0
            if scan["refines"]:
                known, index, corrections = mask & band, 0, 0
                if ended == 0:
                    new, ended, index, corrections, bits, count, source = _new_values(
                        scan, table, block, known ^ band, bits, count, source
                    )
                size = _ones(shift_down(shift_down(known, index), 1))
                corrections, bits, count, source = _append(corrections, size, bits, count, source)
                if is_kept:
                    _correct(block, known, corrections, scan["shift"])
            elif ended == 0:
                new, ended, bits, count, source = _first_values(scan, table, block, bits, count, source)
            _store_i64(place, mask | new)
            ended -= 1
            if ended < 0 or source - (count >> 3) > limit:
                return False
    return True
