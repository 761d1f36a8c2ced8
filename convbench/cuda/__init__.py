"""The only code that calls the CUDA driver, NVRTC or NVML."""
