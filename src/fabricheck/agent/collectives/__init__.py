"""The collective benchmarks."""
