"""A plan as CUDA source with a C header, which need neither Python nor NVRTC.

`kernels` gives its device code, `arguments` the host code that sets up each launch, and `files` puts them together.
"""
