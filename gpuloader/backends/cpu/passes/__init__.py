"""A pass on the CPU, built from small compiled routines."""
