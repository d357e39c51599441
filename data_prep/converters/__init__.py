"""Converters for public benchmarks. Each has a ``find_cases`` function that returns a ``Benchmark``."""
