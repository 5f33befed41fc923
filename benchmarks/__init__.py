"""Recipes that remake the figures in docs/benchmarks.md. Run one with `make bench ARGS=NAME`."""
