"""The library's calls as PyTorch operators, for the tracers, modes and tensor subclasses that must see each call.

Importing this imports PyTorch, and registers them under `torch.ops.convbench`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from convbench.errors import InputError
from convbench.library.arguments import OUT_NAMES, Options
from convbench.library.arrays.torch import TorchArrays, is_tracked
from convbench.library.arrays.torch_private import below_autograd, func_transform_is_active, named_arguments
from convbench.library.conv import prepared_call
from convbench.library.matmul import INPUTS, needs_gradient, prepared_product
from convbench.library.torch_gradients import check_fits, differentiable, out_has_no_gradient

# Parts of the schemas. An argument has the name of an operand's role or of one of `Options`.
FORWARD = "Tensor x, Tensor w, Tensor? bias, Tensor? scale, Tensor? residual"
LAYER = "int[] stride, str? named_padding, int[] padding, int[]? padding_end, int[] dilation, int groups, bool tf32"
EPILOGUE = "str? activation, float negative_slope, bool residual_after"
EITHER_LAYER = f"{LAYER}, bool transposed, int[] output_padding"
WGRAD = f"Tensor x, Tensor dy, SymInt[] kernel, {EITHER_LAYER}"

Tensors = Mapping[str, Any]  # by the names of their arguments
Implementation = Callable[[Tensors, Any], Any]  # of an operator's tensors and its options

_LIBRARY = torch.library.Library("convbench", "FRAGMENT")


class OperatorArrays(TorchArrays):
    watches_tracers = False


OPERATOR_ARRAYS = OperatorArrays()


def _register(
    schema: str,
    options_of: Callable[[dict[str, Any]], Any],
    real: Implementation,
    fake: Implementation,
    recorded: Implementation,
) -> Any:
    """`recorded` is for tensors that require grad. torch.library.custom_op would drop their tangents in silence."""
    name = _LIBRARY.define(schema)
    operator = getattr(torch.ops.convbench, name).default

    def parsed(arguments: tuple[Any, ...]) -> tuple[Tensors, Any]:
        named = {name: value for name, value in named_arguments(operator, arguments, {}).items() if value is not None}
        tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
        return tensors, options_of({name: value for name, value in named.items() if name not in tensors})

    def with_autograd(*arguments: Any) -> Any:
        tensors, options = parsed(arguments)
        for argument, tensor in tensors.items():
            if unpack_dual(tensor).tangent is not None:
                raise InputError(f"{argument} has a tangent, and this call has no forward-mode derivative: detach it")
        if any(map(is_tracked, tensors.values())):
            return recorded(tensors, options)
        with below_autograd():
            return operator(*arguments)

    # The operator may run between the graphs of a compiled function, where torch.compile would step into it.
    _LIBRARY.impl(name, torch.compiler.disable(with_autograd), "Autograd")
    _LIBRARY.impl(name, torch.compiler.disable(lambda *each: real(*parsed(each))), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, lambda *each: fake(*parsed(each)), lib=_LIBRARY)
    return operator


def _first_tracked(tensors: Tensors) -> str | None:
    for name, tensor in tensors.items():
        if is_tracked(tensor):
            return name
    return None


def _convolve(tensors: Tensors, options: Options) -> Any:
    given = tuple(tensors.values())
    addresses, signatures = OPERATOR_ARRAYS.read(tuple(tensors), given)
    return prepared_call(OPERATOR_ARRAYS, signatures, options).run(given, addresses)


def _convolve_recorded(tensors: Tensors, options: Options) -> Any:
    if func_transform_is_active():
        cause = "torch.func cannot differentiate this call: use torch.autograd"
        raise InputError(f"{_first_tracked(tensors)} requires grad, and {cause}")
    return differentiable(tensors, options)


def _fake_out_extent(axis: int, extent: Any, taps: Any, options: Options) -> Any:
    stride, reach = options.stride[axis], (taps - 1) * options.dilation[axis] + 1
    if not isinstance(options.padding, str):
        padding = options.padding[axis] + (options.padding_end or options.padding)[axis]
    else:
        padding = reach - 1 if options.padding.lower() == "same" else 0
    if options.transposed:
        return (extent - 1) * stride + reach + options.output_padding[axis] - padding
    return (extent + padding - reach) // stride + 1


def fake_convolve(tensors: Tensors, options: Options) -> Any:
    """The extents may be symbols, which a `Problem` cannot hold. The call itself checks the arguments."""
    x, w, dy = (tensors.get(role) for role in ("x", "w", "dy"))
    groups, transposed = options.groups, options.transposed
    if x is not None and dy is not None:
        whole, split = (x.shape[-1], dy.shape[-1]) if transposed else (dy.shape[-1], x.shape[-1])
        dw = x.new_empty((whole, *options.kernel, split // groups))
        return (dw, x.new_empty(dy.shape[-1:], dtype=torch.float32)) if options.bias else dw
    w = tensors["w"]
    whole, split = w.shape[0], w.shape[-1] * groups
    in_channels, out_channels = (whole, split) if transposed else (split, whole)
    if dy is not None:
        return dy.new_empty((dy.shape[0], *options.size, in_channels))
    x = tensors["x"]
    out_size = (_fake_out_extent(axis, n, w.shape[1 + axis], options) for axis, n in enumerate(x.shape[1:-1]))
    return x.new_empty((x.shape[0], *out_size, out_channels))


def _register_convolution(schema: str, **fixed: Any) -> Any:
    """`fixed` has the options that the operator's name implies."""

    def options_of(named: dict[str, Any]) -> Options:
        named = {name: tuple(value) if isinstance(value, list) else value for name, value in named.items()}
        named["padding"] = named.pop("named_padding", named["padding"])
        named.setdefault("padding_end", None)
        return Options(**named, **fixed)

    return _register(schema, options_of, _convolve, fake_convolve, _convolve_recorded)


_CONV = _register_convolution(f"conv_channels_last({FORWARD}, {LAYER}, {EPILOGUE}) -> Tensor")
_TRANSPOSE = _register_convolution(
    f"conv_transpose({FORWARD}, {LAYER}, int[] output_padding, {EPILOGUE}) -> Tensor", transposed=True
)
_DGRAD = _register_convolution(
    f"conv_dgrad(Tensor dy, Tensor w, SymInt[] size, {EITHER_LAYER}) -> Tensor", direction="dgrad"
)
_WGRAD = _register_convolution(f"conv_wgrad({WGRAD}) -> Tensor", direction="wgrad")
_WGRAD_BIAS = _register_convolution(f"conv_wgrad_bias({WGRAD}) -> (Tensor, Tensor)", direction="wgrad", bias=True)


def _per_axis(value: Any, rank: int) -> list[Any]:
    plain = value.tolist() if hasattr(value, "tolist") else value
    values = plain if isinstance(plain, (list, tuple)) else [plain] * rank
    return [each.item() if isinstance(each, torch.Tensor) else each for each in values]  # torch.jit.trace's extents


def _results(tensors: Tensors, options: Options) -> Any:
    rank, named = next(iter(tensors.values())).dim() - 2, isinstance(options.padding, str)
    layer = (
        _per_axis(options.stride, rank),
        options.padding if named else None,
        _per_axis(0 if named else options.padding, rank),
        None if options.padding_end is None else _per_axis(options.padding_end, rank),
        _per_axis(options.dilation, rank),
        options.groups,
        options.tf32,
    )
    output_padding = _per_axis(options.output_padding, rank)
    if options.direction == "dgrad":
        size = _per_axis(options.size, rank)
        return _DGRAD(tensors["dy"], tensors["w"], size, *layer, options.transposed, output_padding)
    if options.direction == "wgrad":
        operator, kernel = _WGRAD_BIAS if options.bias else _WGRAD, _per_axis(options.kernel, rank)
        return operator(tensors["x"], tensors["dy"], kernel, *layer, options.transposed, output_padding)
    operands = [tensors.get(role) for role in ("x", "w", "bias", "scale", "residual")]
    epilogue = options.activation, options.negative_slope, options.residual_after
    if options.transposed:
        return _TRANSPOSE(*operands, *layer, output_padding, *epilogue)
    return _CONV(*operands, *layer, *epilogue)


def convolution(tensors: Tensors, options: Options) -> Any:
    """Any of the four calls, through its operator. `out` receives a copy."""
    outs = {name: tensor for name, tensor in tensors.items() if name in OUT_NAMES}
    if not outs:
        return _results(tensors, options)
    if tracked := _first_tracked(tensors):
        raise out_has_no_gradient(tracked)
    results = _results(tensors, options)
    for (name, out), result in zip(outs.items(), results if options.bias else [results], strict=True):
        check_fits(name, out, result)
        out.copy_(result)
    return tuple(outs.values()) if options.bias else outs["out"]


def _multiply(tensors: Tensors, _: None) -> Any:
    given = tuple(tensors.values())
    addresses, signatures = OPERATOR_ARRAYS.read(INPUTS, given)
    return prepared_product(OPERATOR_ARRAYS, signatures).run(given, addresses)


def _fake_multiply(tensors: Tensors, _: None) -> Any:
    return tensors["a"].new_empty(torch.matmul(*tensors.values()).shape)


def _refuse_to_record(tensors: Tensors, _: None) -> Any:
    raise needs_gradient(str(_first_tracked(tensors)))


_MATMUL = _register(
    "matmul(Tensor a, Tensor b) -> Tensor", lambda _: None, _multiply, _fake_multiply, _refuse_to_record
)


def matmul(a: Any, b: Any) -> Any:
    return _MATMUL(a, b)
