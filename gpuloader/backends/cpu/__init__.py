"""The CPU back end: Numba loops over whole chunks, on every core that the process may use."""
