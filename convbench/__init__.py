"""CUDA convolution kernels, their selector, and the tuner that checks and times them against cuDNN."""

from convbench.problem import Problem

__all__ = ["Problem"]
