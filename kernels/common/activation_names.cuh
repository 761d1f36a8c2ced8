// The activations, in the order of `WORDS` in problem_values.py.
#pragma once

enum { IDENTITY, RELU, RELU6, LEAKY_RELU, SILU, GELU, GELU_TANH, HARDSWISH, SIGMOID, TANH };
