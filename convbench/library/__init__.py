"""What programs call: `conv`, `matmul`, the selector and its tables. Loads neither cuDNN nor the tuner."""
