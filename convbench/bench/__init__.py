"""Measuring: the sweep, its worker processes, and what they do on the GPU."""
