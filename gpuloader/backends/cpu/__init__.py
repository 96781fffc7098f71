"""The CPU back end: Numba loops over whole chunks, on all of this rank's cores."""
