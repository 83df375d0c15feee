"""Run with `make bench` or `python -m benchmarks`. docs/performance.md gives the method."""
