"""Count how often making a chunk on the GPU gives up the GIL, and where.

usage: python -m tests.emulator.gil [FOLDER]

CPython signals one condition variable each time it drops the GIL, and a preloaded library counts those signals. The
stand-in's own releases are left out, and its calls count as they would in CuPy.
"""

import collections
import contextlib
import ctypes
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from tests.emulator import build, install, machine

_ROWS = (256, 1024)  # NumPy gives up the GIL in almost any call on more than 500 items
_COUNTER = """
#include <dlfcn.h>
#include <pthread.h>
static pthread_cond_t* gil;
static __thread long releases, learning;
extern "C" long* gil_releases() { return &releases; }
extern "C" void learn_gil() { learning = 1; }
extern "C" int pthread_cond_signal(pthread_cond_t* condition) {
    static auto real = (int (*)(pthread_cond_t*))dlsym(RTLD_NEXT, "pthread_cond_signal");
    if (learning) gil = condition, learning = 0;
    releases += condition == gil;
    return real(condition);
}
"""
# The stand-in's functions whose originals give up the GIL.
_RELEASING_NAMES = """RawKernel.__call__ memcpyAsync memsetAsync eventRecord streamWaitEvent deviceSynchronize
Event.record Event.synchronize Stream.record Stream.wait_event Stream.synchronize Memory.__init__
PinnedMemory.__init__"""
_RELEASING = set(_RELEASING_NAMES.split())


class Releases:
    """While inside, counts this thread's releases by the line of gpuloader that led to each."""

    def __init__(self):
        self.by_line = collections.Counter()
        library = ctypes.PyDLL(None)
        library.gil_releases.restype = ctypes.POINTER(ctypes.c_long)
        self._count = library.gil_releases().contents
        library.learn_gil()
        time.sleep(0)

    def __enter__(self):
        self._seen, self._emulating, self._line = self._count.value, None, None
        sys.settrace(self._trace)
        return self

    def __exit__(self, *error):
        sys.settrace(None)
        self.by_line[self._line] += self._count.value - self._seen

    def _trace(self, frame, event, argument):
        if self._emulating and frame is not self._emulating:
            return None
        file, total = frame.f_code.co_filename, self._count.value
        if self._emulating:
            self._emulating = None if event == "return" else frame
            # Back in compiled code, the stand-in for the driver drops the GIL, which the real one never takes.
            total += frame.f_back.f_code.co_name == "issue"
        else:
            self.by_line[self._line] += total - self._seen
            if file.startswith(str(build.HERE)) and event == "call":
                self._emulating = frame
                self.by_line[self._line] += frame.f_code.co_qualname in _RELEASING
            elif (at := frame.f_back if event == "return" else frame) and "/gpuloader/" in at.f_code.co_filename:
                self._line = f"{at.f_code.co_filename.rpartition('/gpuloader/')[2]}:{at.f_lineno}"
        self._seen = total
        return self._trace


def per_chunk(batches, chunks=9, warm_up=6):
    """The releases by line for a chunk of one batch, from reading to its last event. Needs `environment`.

    It is the median chunk, since the pool allocates whenever the loader gets further ahead than it has been before.
    """
    import gpuloader as ds
    from gpuloader.backends.cuda.backend import CudaBackend
    from gpuloader.pipeline.running import chunk_size

    counted = []

    @contextlib.contextmanager
    def counting(backend, workspace=CudaBackend.workspace):
        with Releases() as releases, workspace(backend) as entered:
            yield entered
        counted.append(releases.by_line)

    sys.setswitchinterval(60)  # so that no thread is made to give it up
    with (
        mock.patch.object(CudaBackend, "workspace", counting),
        mock.patch.object(chunk_size, "_MOST_ROWS", 1),
        ds.Loader(batches, device="cuda", threads=1) as loader,
    ):
        while len(counted) < warm_up + chunks:
            collections.deque(loader, maxlen=0)
    median = sorted(counted[warm_up : warm_up + chunks], key=collections.Counter.total)[chunks // 2]
    return dict(sorted((+median).items(), key=str))


def environment():
    def make(path):
        build._compiler(["-shared", "-fPIC", "-O1", "-xc++", "-", "-o", str(path), "-ldl"], _COUNTER)

    return os.environ | {"LD_PRELOAD": str(build.cached_file((_COUNTER, os.uname().machine), make))}


def main(folder=None):
    if not hasattr(ctypes.CDLL(None), "learn_gil"):
        sys.exit(subprocess.run(sys.orig_argv, env=environment()).returncode)
    install()
    machine.skip_device_work, machine.total_bytes = True, 80 << 30
    import numpy as np

    import gpuloader as ds
    from gpuloader import vision
    from gpuloader.cli import photos, recipes

    photo = photos.jpeg(0, (120, 160))
    with tempfile.TemporaryDirectory() as made:
        if folder is None:
            for number in range(max(_ROWS)):
                Path(made, f"{number % 10}").mkdir(exist_ok=True)
                Path(made, f"{number % 10}/{number}.jpg").write_bytes(photo)
        files = ds.ImageFolderDataset(folder or made).map(recipes.train_ops(), "image")
        arrays = ds.NumpySlicesDataset((np.zeros((8192, 32, 32, 3), np.uint8), np.arange(8192)), shuffle=True)
        cropped = arrays.map([vision.RandomCrop(32, 4), *recipes.train_ops()[2:]])
        for (name, dataset), rows in itertools.product({"JPEG files": files, "Small arrays": cropped}.items(), _ROWS):
            found = per_chunk(dataset.batch(rows))
            print(f"{name}, {rows} in a chunk: {sum(found.values())} releases")
            print(*(f"{count:4}  {line}" for line, count in found.items()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
