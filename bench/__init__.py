"""Benchmarks of gpuloader beside its peers. Run `python -m bench --help`, and see docs/contributing/benchmarks.md."""
