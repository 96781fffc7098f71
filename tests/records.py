"""Writers of record files for tests, which share no code with the readers, and helpers to read sources."""

import io
import struct
import tarfile

import numpy as np

RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def staging(size):
    return np.full(size, 0xAA, np.uint8)


def read(source, indices=None):
    """Column name to list of rows."""
    indices = np.arange(len(source)) if indices is None else np.array(indices, np.int64)
    return {name: column.rows() for name, column in source.read(indices, staging).items()}


def read_stream(source, key=0):
    chunks = list(source.chunks(key))
    return {name: [row for chunk in chunks for row in chunk[name].rows()] for name in source.columns}


def as_bytes(rows):
    return [row.tobytes() for row in rows]


def recordio_record(data):
    cuts = [at for at in range(0, len(data) - 3, 4) if data[at : at + 4] == RECORDIO_MAGIC] * (RECORDIO_MAGIC in data)
    parts = [data[start + 4 : end] for start, end in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    kinds = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        RECORDIO_MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def image_record(label, payload, key=0):
    if np.ndim(label):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, key, 0, *label) + payload
    return struct.pack("<IfQQ", 0, label, key, 0) + payload


def write_recordio(path, records, keys=None, idx=True):
    framed = [recordio_record(record) for record in records]
    path.write_bytes(b"".join(framed))
    if idx:
        offsets = np.cumsum([0, *map(len, framed)])[:-1]
        lines = zip(keys or range(len(records)), offsets, strict=True)
        path.with_suffix(".idx").write_text("".join(f"{key}\t{offset}\n" for key, offset in lines))
    return path


def tar_bytes(members, format=tarfile.GNU_FORMAT):
    """`members` are pairs of a name and bytes, or TarInfo objects that have no data."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            archive.addfile(info, io.BytesIO(member[1]))
    return out.getvalue()


def write_tar(path, members, format=tarfile.GNU_FORMAT):
    path.write_bytes(tar_bytes(members, format))
    return path


def labelled_members(payloads, labels, first=0):
    pairs = enumerate(zip(payloads, labels, strict=True), first)
    return [item for key, (data, label) in pairs for item in [(f"{key}.cls", b"%d" % label), (f"{key}.jpg", data)]]


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[crc & 0xFF ^ byte] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def with_checksum(data):
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord_record(data):
    return with_checksum(struct.pack("<Q", len(data))) + with_checksum(data)


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def example(features, packed=True):
    """A tf.train.Example from lists of bytes, floats or ints. An empty list is a feature of no kind."""
    entries = []
    for name, values in features.items():
        if not values:
            feature = b""
        elif isinstance(values[0], bytes):
            feature = field(1, b"".join(field(1, value) for value in values))
        else:
            floats = isinstance(values[0], float)
            items = [struct.pack("<f", value) if floats else varint(value) for value in values]
            tag = b"\x0d" if floats else b"\x08"
            body = field(1, b"".join(items)) if packed else b"".join(tag + item for item in items)
            feature = field(2 if floats else 3, body)
        entries.append(field(1, field(1, name.encode()) + field(2, feature)))
    return field(1, b"".join(entries))


def tfrecord_bytes(examples, packed=True):
    return b"".join(tfrecord_record(example(features, packed)) for features in examples)


def write_tfrecord(path, examples, packed=True):
    path.write_bytes(tfrecord_bytes(examples, packed))
    return path
