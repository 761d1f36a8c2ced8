"""Small layers, their operands, and the library's call for each."""

import numpy as np
import pytest
from numpy_conv import DTYPES, solve
from table_rows import full_table_of, offered

import convbench
from convbench import Problem
from convbench.device import H100
from convbench.library import conv, tables
from convbench.plan.case import NO_EXTRAS, Case


def layer(**fields):
    shape = {
        "batch": 2,
        "in_channels": 64,
        "out_channels": 64,
        "size": (9, 10),
        "kernel": 3,
        "padding": 1,
        "bias": True,
    }
    return Problem(**shape | fields)


LAYER, ODD = layer(), layer(in_channels=21)
DEPTHWISE = layer(size=(4, 5, 6), groups=64, stride=(1, 2, 1), padding="same", bias=False)
GROUPED = layer(size=(50,), groups=4, dilation=2, padding=(0,), padding_end=(3,))
TRANSPOSED = layer(out_channels=32, stride=2, output_padding=(1, 0), transposed=True)
DGRAD = layer(out_channels=32, stride=2, direction="dgrad", bias=False)
WGRAD = layer(out_channels=32, stride=2, direction="wgrad")


def options(problem):
    fields = ("stride", "padding", "padding_end", "dilation", "groups", *["output_padding"] * problem.transposed)
    return {field: getattr(problem, field) for field in fields} | {"tf32": problem.dtype == "tf32"}


def integer_operands(problem, seed=0, extras=NO_EXTRAS):
    """By role: small integers for those that the problem reads, and the exact results. Then the results' roles."""
    random, operands = np.random.default_rng(seed), Case(problem, H100, extras=extras).operands
    read = {o.role: random.integers(-3, 4, o.shape).astype(DTYPES[o.dtype]) for o in operands if not o.written}
    results = solve(problem, read, extras.negative_slope)
    return read | results, list(results)


def call_for(problem, arrays, **more):
    """The library's call for a problem, on arrays by role. Results among them are its `out`. Gives a list."""
    written = [each.role for each in problem.operands if each.written]
    arguments = {role: array for role, array in arrays.items() if role not in written} | options(problem)
    if outs := tuple(arrays[role] for role in written if role in arrays):
        arguments["out"] = outs if len(outs) > 1 else outs[0]
    if problem.direction == "forward":
        function = convbench.conv_transpose if problem.transposed else convbench.conv
        arguments |= {"activation": problem.activation, "residual_after": problem.residual == "after"}
    elif problem.direction == "dgrad":
        function = convbench.conv_dgrad
        arguments |= {"size": problem.size, "transposed": problem.transposed}
    else:
        function = convbench.conv_wgrad
        arguments |= {"kernel": problem.kernel, "transposed": problem.transposed, "bias": problem.bias}
    results = function(**arguments | more)
    return list(results) if len(written) > 1 else [results]


def prefer_workspace(problem):
    """Make the library choose a candidate that needs a workspace, on Hopper."""
    device = conv.describe(0)
    if device.arch != H100.arch:
        pytest.skip("only the kernels for Hopper use a workspace")
    ranked = [each for each in offered(problem, ["tma"])[:8] if each.plan(Case(problem, H100)).workspace_bytes]
    tables.register(full_table_of(problem, *ranked, device=device))


def with_arrays(kit, arguments):
    """A tuple stands for an f16 array of that shape."""
    values = {name: np.zeros(each, np.float16) if isinstance(each, tuple) else each for name, each in arguments.items()}
    return {name: kit.put(each) if isinstance(each, np.ndarray) else each for name, each in values.items()}
