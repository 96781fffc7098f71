"""Reading the coefficients of a JPEG's blocks from its unstuffed scan, and passing over the blocks before them.

The reader is three registers: `bits` holds the next bits from the top down, `count` says how many of them are counted
as read, and `source` is the byte that follows those. Time goes to the chain from one look-up to the next (shift, load,
shift) and to the one branch that no processor can predict, a block's end. Everything else is kept off that chain.
"""

import numpy as np

from gpuloader.backends.cpu.codecs.jpeg.idct import BLOCK_BYTES, PLACES
from gpuloader.backends.cpu.codecs.jpeg.tables import (
    END_OF_BLOCK,
    MISS,
    SKIP_BITS,
    SKIPS,
    VALUE_BITS,
    VALUES,
    advance_of,
    search,
)
from gpuloader.native import simd
from gpuloader.native.simd import load_big_endian, load_u8, load_u16, shift_down, store_u16, top_bits

# The end of the data is checked after each MCU: at most 6 blocks of 64 symbols of 31 bits, and the refills' reach.
STREAM_SLACK_BYTES = 6 * 64 * 4 + 32

READER = np.dtype(
    [
        ("stream", "i8"),  # address
        ("spare_block", "i8"),  # address; takes the coefficients that nobody wants
        ("dc_table", "i8", 3),  # addresses, by component
        ("ac_table", "i8", 3),
        ("luma_blocks", "i8"),  # in an MCU
        ("blocks", "i8"),
        ("interval", "i8"),  # MCUs in a restart segment
        ("segment", "i8"),  # -1 before the first
        ("mcu", "i8"),
        ("position", "i8"),  # in bits
        ("dc", "i8", 3),
    ]
)

# Where a value goes, by the zigzag index after its advance. A run that leaves the block lands on the last coefficient,
# as in libjpeg. The other entries store no value; their place is the DC's, which is written after them.
TARGETS = np.zeros(256, np.uint8)
TARGETS[:END_OF_BLOCK] = PLACES[np.minimum(np.arange(END_OF_BLOCK), 63)]


@simd.inlined
def refill(bits: int, count: int, source: int) -> tuple[int, int, int]:
    """At least 56 bits, with no branch. The load's address is known early, so it does not hold up the look-ups."""
    return bits | shift_down(load_big_endian(source), count), count | 56, source + (count >> 3 ^ 7)


@simd.inlined
def _read_value(table: int, block: int, index: int, bits: int, count: int) -> tuple[int, int, int]:
    entry = table + VALUES + 4 * top_bits(bits, VALUE_BITS)
    length = load_u8(entry)
    index += load_u8(entry + 1)
    store_u16(block + 2 * TARGETS[np.uint64(index)], top_bits(bits, length) + load_u16(entry + 2))
    return index, bits << length, count - length


@simd.inlined
def _skip_entry(table: int, bits: int) -> tuple[int, int]:
    entry = table + SKIPS + 2 * top_bits(bits, SKIP_BITS)
    return load_u8(entry), load_u8(entry + 1)


@simd.inlined
def _skip_ac(table: int, bits: int, count: int, source: int) -> tuple[int, int, int, int]:
    """Pass over a block several symbols at a time, given 36 bits. Returns the zigzag index reached: 63 when done."""
    index = 0
    while True:
        length, advance = _skip_entry(table, bits)
        if index + advance >= 63:
            break
        index, bits, count = index + advance, bits << length, count - length
        length, advance = _skip_entry(table, bits)
        if index + advance >= 63:
            break
        index, bits, count = index + advance, bits << length, count - length
        bits, count, source = refill(bits, count, source)
        length, advance = _skip_entry(table, bits)
        if index + advance >= 63:
            break
        index, bits, count = index + advance, bits << length, count - length
    if END_OF_BLOCK <= index + advance < END_OF_BLOCK + 63 or index + advance == 63:
        return 63, bits << length, count - length, source
    bits, count, source = refill(bits, count, source)  # a long code, or an entry that reaches into the next block
    return index, bits, count, source


@simd.inlined
def _read_ac(table: int, block: int, index: int, bits: int, count: int, source: int) -> tuple[bool, int, int, int]:
    """Store a block's coefficients after `index`, given 36 bits. Returns whether every code was valid."""
    while index < 63:
        while True:
            index, bits, count = _read_value(table, block, index, bits, count)
            if index >= 63:
                break
            index, bits, count = _read_value(table, block, index, bits, count)
            if index >= 63:
                break
            bits, count, source = refill(bits, count, source)
            index, bits, count = _read_value(table, block, index, bits, count)
            if index >= 63:
                break
        if index >= MISS:
            bits, count, source = refill(bits, count, source)
            symbol, length, value = search(table, bits)
            if length == 0:
                return False, bits, count, source
            index += advance_of(symbol) - MISS
            store_u16(block + 2 * TARGETS[np.uint64(index)], value)
            bits, count, source = refill(bits << length, count - length, source)
    return True, bits, count, source


@simd.internal
def _read_in_segment(reader: np.void, first: int, end: int, block: int, limit: int) -> bool:
    """Go on to MCU `end`, storing those from `first`. Returns whether they were valid and ended by address `limit`."""
    bits, count, source = refill(np.int64(0), np.int64(0), reader["stream"] + (reader["position"] >> 3))
    bits, count = bits << (reader["position"] & 7), count - (reader["position"] & 7)
    for mcu in range(reader["mcu"], end):
        for slot in range(1 - reader["luma_blocks"], 1 + reader["blocks"] - reader["luma_blocks"]):
            component = np.uint64(slot if slot > 0 else 0)
            bits, count, source = refill(bits, count, source)
            entry = reader["dc_table"][component] + VALUES + 4 * top_bits(bits, VALUE_BITS)
            length = load_u8(entry)
            if length:
                reader["dc"][component] += top_bits(bits, length) + load_u16(entry + 2)  # right in its low 16 bits
                bits, count = bits << length, count - length
            else:
                _, length, value = search(reader["dc_table"][component], bits)
                if length == 0:
                    return False
                reader["dc"][component] += value
                bits, count, source = refill(bits << length, count - length, source)

            table, index, target = reader["ac_table"][component], np.int64(0), block
            if mcu < first:
                index, bits, count, source = _skip_ac(table, bits, count, source)
                if index == 63:
                    continue
                target = reader["spare_block"]
            else:
                block += BLOCK_BYTES
            valid, bits, count, source = _read_ac(table, target, index, bits, count, source)
            if not valid:
                return False
            store_u16(target, reader["dc"][component])
        if source - (count >> 3) > limit:
            return False
    reader["mcu"], reader["position"] = end, 8 * (source - reader["stream"]) - count
    return True


@simd.internal
def read_mcus(reader: np.void, starts: np.ndarray, first: int, end: int, blocks: int) -> bool:
    """Store the coefficients of MCUs `first` to `end`, which lie ahead, in zeroed blocks. False on damage."""
    while first < end:
        segment = first // reader["interval"]
        if segment != reader["segment"]:
            reader["segment"], reader["mcu"] = segment, segment * reader["interval"]
            reader["position"] = 8 * starts[segment]
            reader["dc"][0] = reader["dc"][1] = reader["dc"][2] = 0
        stop = min(end, (segment + 1) * reader["interval"])
        if not _read_in_segment(reader, first, stop, blocks, reader["stream"] + starts[segment + 1]):
            return False
        blocks += (stop - first) * reader["blocks"] * BLOCK_BYTES
        first = stop
    return True
