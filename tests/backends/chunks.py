"""Small jobs for a back end, as the pipeline would give them."""

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.passes import Filter, Pass
from gpuloader.formats.image import read_headers
from tests import images

TABLE = np.tile(np.arange(256, dtype=np.float32) / 255, (3, 1))


def whole_images(sizes, resized=None):
    """The geometry that shows packed RGB images of these (height, width), at their own size or at `resized`."""
    rows = []
    for height, width in np.asarray(sizes).tolist():
        out = resized or (height, width)
        rows.append([0, 1, 3 * width, 3, height, width, *out, 0, 0, 1, 1, 0, 0, *out, *out])
    return np.array(rows)


def staged_files(workspace, files):
    """The files in the workspace's staging memory, with their headers, and a window for the whole of each."""
    loose = images.column(files)
    encoded = Column(workspace.staging(loose.data.size), loose.offsets, loose.shapes)
    encoded.host[:] = loose.host
    encoded.headers = read_headers(encoded)
    windows = np.zeros((len(files), 4), np.int64)
    windows[:, 2], windows[:, 3] = encoded.headers["height"], encoded.headers["width"]
    return encoded, windows


def training_batch(backend, files, side=16):
    """An output of resized float32 CHW images, and of their row numbers as labels."""
    with backend.workspace() as workspace:
        encoded, windows = staged_files(workspace, files)
        out = workspace.empty(np.tile([3, side, side], (len(files), 1)), np.float32)
        plan = Pass(whole_images(windows[:, 2:], (side, side)), 3, Filter.LINEAR, table=TABLE, planar=True)
        with workspace.scratch():
            workspace.run_pass(plan, workspace.decode(encoded, windows), out)
        return workspace.finish([out, Column.from_array(np.arange(len(files)))])


def parcel_of(backend, *arrays):
    with backend.workspace() as workspace:
        return workspace.finish([Column.from_array(array) for array in arrays])


def received(output, framework=None):
    """Each column's flat array, as the consumer gets it."""
    output.claim(framework)
    arrays = [(output.array(column.data), column.dtype) for column in output.columns]
    return [output.convert(array, dtype, framework) if framework else array for array, dtype in arrays]


def decoded_rows(backend, files, windows=None):
    """Each file's pixels on the host, and the counts of the paths that they took."""
    with backend.workspace() as workspace:
        encoded, whole = staged_files(workspace, files)
        pixels = workspace.to_host(workspace.decode(encoded, whole if windows is None else np.array(windows)))
        return [row.copy() for row in pixels.rows()], +workspace.decoded


def mixed_files():
    """Baseline JPEGs in rows 0, 2 and 5, among files that only the host decodes."""
    picture = images.picture
    return [
        images.jpeg(picture(33, 47), "420"),
        images.png(picture(20, 31)),
        images.jpeg(picture(24, 24), "grey", orientation=6),
        images.jpeg(picture(40, 25), progressive=True),
        images.cmyk_jpeg(picture(18, 22)),
        images.jpeg(picture(19, 64), "444"),
    ]
