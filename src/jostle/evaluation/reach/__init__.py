"""Measure how far from an input gradients would find an example, on a model that can only be called.

Finding a gradient takes about one query for each value of the input. Finding what it would gain takes about a hundred,
for any size of input. Each measurement is a generator of probes, as an attack is, and returns an `Estimate`.
The numbers by which estimates lean against the model were set on benchmarks/floor.py.
"""
