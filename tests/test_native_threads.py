import numba
import numpy as np

from gpuloader.core import threads
from gpuloader.native.threads import run_together

pthread_self = numba.types.ExternalFunction("pthread_self", numba.int64())


@numba.njit
def sign(cursor, names):
    names[threads.claim(cursor)] = pthread_self()


@numba.njit(nogil=True)
def sign_together(count, arguments):
    run_together(count, sign, arguments)


def test_the_work_runs_once_on_each_of_as_many_threads_as_asked():
    for count in (1, 5):
        cursor, names = np.zeros(1, np.int64), np.zeros(count, np.int64)
        sign_together(count, (cursor, names))
        assert cursor[0] == len(set(names.tolist()) - {0}) == count
