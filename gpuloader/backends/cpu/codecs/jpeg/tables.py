"""Look-up tables for one Huffman code of a JPEG. Most files bring their own codes, so these are cheap to build.

A symbol is a code and then `size` bits of value. An entry gives the length of both together, so one shift passes them,
and an `advance` along the zigzag. Ends of blocks and codes too long for the table are advances past the block's end,
which leaves the decoder one comparison for each entry.
"""

from gpuloader.native import simd
from gpuloader.native.simd import Lanes, load_u8, load_u16, store_u8, store_u16, store_u32, top_bits

VALUE_BITS = 10  # a code of 9 bits, as 99% of ImageNet's are at most, and the first bit of its value: the sign
SKIP_BITS = 11
MAX_ENTRY_BITS = 18  # three entries fit in the 56 bits that a refill guarantees
END_OF_BLOCK, MISS = 128, 192

# Byte offsets of the parts of a table.
# By the next VALUE_BITS: u8 length, u8 advance, u16 bias. The symbol's bits plus the bias are its signed value.
# The value of an end of block is its run, which in a progressive scan says how many blocks end.
VALUES = 0
# By the next n bits, at entry 2**n, for each n up to SKIP_BITS: u8 length and u8 advance of all that starts in them.
_SKIP_LEVELS = VALUES + (4 << VALUE_BITS)
_NO_BITS = _SKIP_LEVELS + 2  # the one entry for n = 0; zero until the levels are built
SKIPS = _SKIP_LEVELS + (2 << SKIP_BITS)
_LIMITS = SKIPS + (2 << SKIP_BITS)  # u16 by length: the first 16 bits that are beyond its codes
_FIRSTS = _LIMITS + 32  # u16 by length: a code plus this is the number of its symbol
_COUNTS = _FIRSTS + 32  # the definition, as in the file
_SYMBOLS = _COUNTS + 16
TABLE_BYTES = _SYMBOLS + 256 + 48  # rounded up to a cache line


@simd.internal
def advance_of(symbol: int) -> int:
    return (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else END_OF_BLOCK


@simd.macro
def _lengths_passed(table: Lanes, next_bits: Lanes) -> Lanes:
    return (table + _LIMITS).load(16, 16).where("<=", next_bits.truncated(16).repeated(16)).ones()


@simd.internal
def search(table: int, bits: int) -> tuple[int, int, int]:
    """The symbol at the top of `bits`, its whole length and its value, for any code. The length is 0 if none fits."""
    length = _lengths_passed(table, top_bits(bits, 16)) + 1
    if length > 16:
        return 0, 0, 0
    symbol = load_u8(table + _SYMBOLS + (top_bits(bits, length) + load_u16(table + _FIRSTS + 2 * length - 2) & 255))
    size = symbol & 15
    mask = (1 << size) - 1
    value = top_bits(bits, length + size) & mask
    return symbol, length + size, value if 2 * value > mask else value - mask


@simd.internal
def _copy_definition(table: int, definition: int) -> bool:
    """Returns whether it differs from the one that the table had."""
    size, differences = 16, 0
    for index in range(16):
        size += load_u8(definition + index)
    for index in range(size):
        differences |= load_u8(table + _COUNTS + index) ^ load_u8(definition + index)
        store_u8(table + _COUNTS + index, load_u8(definition + index))
    return differences != 0 or size == 16


@simd.internal
def _fill_values(table: int) -> None:
    code = number = filled = 0
    for length in range(1, 17):
        store_u16(table + _FIRSTS + 2 * length - 2, number - code)
        for _ in range(load_u8(table + _COUNTS + length - 1)):
            symbol = load_u8(table + _SYMBOLS + number)
            size = symbol & 15
            if length <= VALUE_BITS:
                advance = advance_of(symbol)
                bias = (symbol >> 4 if advance == END_OF_BLOCK else 0) - (code << size)
                entry = length + size | advance << 8 | bias << 16
                if length + size > MAX_ENTRY_BITS or (size > 0 and length == VALUE_BITS):
                    entry = MISS << 8
                span = 1 << VALUE_BITS - length
                for index in range(span):
                    negative = (1 << size) - 1 if 2 * index < span else 0
                    store_u32(table + VALUES + 4 * (filled + index), entry - (negative << 16))
                filled += span
            code, number = code + 1, number + 1
        store_u16(table + _LIMITS + 2 * length - 2, code << 16 - length)
        code <<= 1
    for index in range(filled, 1 << VALUE_BITS):
        store_u32(table + VALUES + 4 * index, MISS << 8)


@simd.internal
def _fill_skips(table: int) -> None:
    """An entry is its first symbol plus the entry, on a lower level, for the bits that this symbol leaves."""
    store_u16(table + _NO_BITS, MISS << 8)
    for level in range(1, SKIP_BITS + 1):
        at, end = table + _SKIP_LEVELS + (2 << level), table + _SKIP_LEVELS + (4 << level)
        number = 0
        for length in range(1, level + 1):
            for _ in range(load_u8(table + _COUNTS + length - 1)):
                symbol = load_u8(table + _SYMBOLS + number)
                total, advance = length + (symbol & 15), advance_of(symbol)
                first = total | advance << 8 if total <= MAX_ENTRY_BITS else MISS << 8
                left = max(level - total, 0) if advance != END_OF_BLOCK else 0
                for index in range(1 << level - length):
                    rest = load_u16(table + _SKIP_LEVELS + (2 << left) + 2 * (index & (1 << left) - 1))
                    both = first + rest
                    fits = (rest != MISS << 8) & (both & 255 <= MAX_ENTRY_BITS) & (both & 64 << 8 == 0)
                    store_u16(at, both if fits else first)
                    at += 2
                number += 1
        for missing in range(at, end, 2):
            store_u16(missing, MISS << 8)


@simd.internal
def largest_size(table: int) -> int:
    """The most bits of value that any symbol has."""
    count = largest = 0
    for index in range(16):
        count += load_u8(table + _COUNTS + index)
    for index in range(count):
        largest = max(largest, load_u8(table + _SYMBOLS + index) & 15)
    return largest


@simd.internal
def prepare(table: int, definition: int, with_skips: bool) -> None:
    """Make a table, zeroed or used before, fit a definition that the parser has checked."""
    if _copy_definition(table, definition):
        _fill_values(table)
        store_u16(table + _NO_BITS, 0)
    if with_skips and load_u16(table + _NO_BITS) == 0:
        _fill_skips(table)
