"""The fixed record that describes an encoded image to both back ends."""

import numpy as np

# Which of the compiled decoders may try a file. OTHER is left to `formats.readers`.
OTHER, BASELINE, PROGRESSIVE, PNG, WEBP = range(5)

# Offsets count bytes from the start of the file. Only the first three fields count where `kind` is OTHER.
IMAGE_HEADER = np.dtype(
    [
        ("height", "i4"),  # as stored, before any EXIF turn
        ("width", "i4"),
        ("orientation", "i4"),  # EXIF, 1 to 8
        ("kind", "i4"),
        # 1 for a JPEG that the GPU's kernels take too: 8-bit, sequential Huffman, one scan, grey or YCbCr, with 8-bit
        # quantisation tables and valid Huffman tables in the file.
        ("baseline", "i4"),
        ("components", "i4"),  # samples in a pixel: 1 or 3 in a JPEG, 1 to 4 in a PNG, and not told for WebP
        ("bits", "i4"),  # in a sample
        ("indexed", "i4"),  # 1 if samples are places in a palette
        # The rest is for JPEG, and its Huffman tables for `baseline` alone.
        ("sampling_x", "i4"),  # luma blocks in an MCU, (x, y): (1,1), (2,1), (1,2), (2,2) or (4,1); grey is (1,1)
        ("sampling_y", "i4"),  # chroma always has one block
        ("restart_interval", "i4"),  # MCUs; 0 for none
        ("scan_start", "i4"),  # the first entropy-coded byte; the scan ends at a marker or with the file
        ("quant_offset", "i4", 3),  # per component: 64 bytes in zigzag order
        ("dc_offset", "i4", 3),  # per component: 16 counts of codes by length, then their symbols
        ("ac_offset", "i4", 3),
    ],
    align=True,
)
