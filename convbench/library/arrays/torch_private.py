"""Every private name of PyTorch's that convbench uses. Check this file against each new PyTorch.

A name is here because it has no public counterpart, or because that would slow each call.
Importing this imports PyTorch, and nothing of convbench.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _increment_version,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.guards import TensorGuards, _empty_strided_cuda  # type: ignore[attr-defined]
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves

CONV_FORWARD = "_conv_forward"  # a convolution layer's method of (x, w, bias), which its `forward` calls
REPLICATE = "_replicate_for_data_parallel"  # a module's method, which gives DataParallel a shallow copy
PREPARE_SCRIPTABLE = "__prepare_scriptable__"  # a module's method, which gives torch.jit.script the module to compile

# (shape, strides, dtype), on the current device, as in PyTorch's generated code
empty_strided_cuda = _empty_strided_cuda
# A device's current stream, by ordinal. torch.cuda.current_stream builds an object. A build with no CUDA has neither.
raw_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
# torch.cuda.current_device, less its check that CUDA is initialised.
current_ordinal: Any = getattr(torch._C, "_cuda_getDevice", None)
# Of a tuple of tensors. The checks of torch.autograd.graph.increment_version would show in each call with `out`.
increment_versions: Any = _increment_version
# Whether one of torch.func's transforms is on.
func_transform_is_active = _are_functorch_transforms_active


def mode_is_active() -> bool:
    """Whether a dispatch mode, forward-mode AD or a function mode is on. A default device is not counted as one."""
    if _len_torch_dispatch_stack() or forward_ad._current_level >= 0:
        return True
    return _is_torch_function_mode_enabled() and _function_mode_is_active()


def _function_mode_is_active() -> bool:
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def function_modes_off() -> AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()


def named_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of a call of an operator such as `aten.add.Tensor`, with the defaults filled in."""
    defaults = {argument.name: argument.default_value for argument in operator._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def is_mutating(operator: Any) -> bool:
    """Whether an operator such as `aten.add_.Tensor` may write to an argument."""
    return operator._schema.is_mutable


def forward_mode_is_active() -> bool:
    return forward_ad._current_level >= 0


def inside_autograd_function() -> bool:
    """In its `forward`. That turns forward-mode gradients off too, as inference mode does and `no_grad` does not."""
    return not (forward_ad._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def transform_is_active() -> bool:
    """Whether forward-mode AD or one of torch.func's transforms is on. torch.compile traces this."""
    return _are_functorch_transforms_active() or forward_mode_is_active()


def is_functional(tensor: Any) -> bool:
    """Whether it is a wrapper of functionalisation's, which has the class of a plain tensor and no memory."""
    return torch._is_functional_tensor(tensor)


def has_storage(tensor: Any) -> bool:
    """Not so a batch of gradients under `is_grads_batched`, which has the class of a plain tensor."""
    return torch._C._has_storage(tensor)


def recogniser(tensors: Sequence[Any]) -> Callable[..., bool] | None:
    """A test, in one C call, for tensors of these classes, devices, dtypes, shapes, strides and flags.

    It also compares the thread's dispatch keys, so it fails once torch.jit.trace or torch.func has added one.
    There is none for a tensor that is given twice, nor inside a dispatch handler, where it is blind to negated views.
    """
    repeated = len({*map(id, tensors)}) < len(tensors)
    if repeated or torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Negative):
        return None
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def below_autograd() -> AbstractContextManager[None]:
    """In an operator's autograd kernel: calling the operator again reaches the next kernel."""
    return torch._C._AutoDispatchBelowAutograd()


def version_kept(tensor: Any) -> AbstractContextManager[None]:
    """Afterwards autograd takes the tensor for unchanged. Not for inference tensors, which have no version."""
    return torch.autograd._unsafe_preserve_version_counter(tensor)


def version(tensor: Any) -> int:
    """How often the tensor was written in place."""
    return tensor._version


def explicit_padding(layer: Any) -> list[int]:
    """What a convolution layer gives to `torch.nn.functional.pad`, unless it pads with zeros."""
    return layer._reversed_padding_repeated_twice


# ---- The compiler. Inductor takes seconds to import, so each function imports what it needs.

# The options of Inductor's that hold a last pass: over both directions together, and then over each.
JOINT_PASS, LAST_PASS = "joint_custom_post_pass", "post_grad_custom_post_pass"
FOREACH_MULTIPLY = torch.ops.aten._foreach_mul.Scalar
UPSAMPLING_INDEX = torch.ops.aten._unsafe_index.Tensor  # what interpolation is made of


def is_operator(target: Any) -> bool:
    """Whether a node's target is one such as `aten.add.Tensor`."""
    return isinstance(target, torch._ops.OpOverload)


def is_view(target: Any) -> bool:
    return is_operator(target) and target.is_view


def is_dense(fake: Any) -> bool:
    """Whether its elements surely fill their memory, in some order of its axes."""
    return torch._prims_common.is_non_overlapping_and_dense_or_false(fake)


def size_hint(size: Any) -> int | None:
    """The value that a symbol has in the call that is being compiled. None if it depends on a tensor's contents."""
    return size if isinstance(size, int) else size.node.hint


def inductor_backend(mode: str | None, options: Mapping[str, Any] | None) -> Any:
    """What `torch.compile` calls by default. It has checked the options, and has them in its `config`."""
    return torch._TorchCompileInductorWrapper(mode, options, None)


def graph_pass_type() -> Any:
    """A pass of this class can be a part of the key of Inductor's cache."""
    from torch._inductor.custom_graph_pass import CustomGraphPass

    return CustomGraphPass


def hidden_output_indices(output: Any) -> set[int]:
    """Of a graph's output node: the results that the program does not see, such as the tensors that are saved."""
    visible = output.meta.get("user_visible_output_idxs")
    return set() if visible is None else set(range(len(output.args[0]))) - set(visible)


def traced_as_by_inductor(function: Callable[[Any], Any]) -> Any:
    """The graph of a function of one tensor, in the operators that Inductor's passes see."""
    from torch._inductor.decomposition import select_decomp_table
    from torch._subclasses.fake_tensor import unset_fake_temporarily
    from torch.fx.experimental.proxy_tensor import make_fx

    with unset_fake_temporarily(), torch._guards.tracing(None):
        return make_fx(lambda x: function(x), select_decomp_table())(
            torch.zeros(2, dtype=torch.float32, device="cpu")
        ).graph


def inductor_lowering(function: Callable[..., Any], fake_of: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A node's target that calls the function on Inductor's own tensors.

    Inductor may renew the node's fake value: with `fake_of` on the fake arguments, or else as the first of them.
    """

    @wraps(function)
    def target(*arguments: Any) -> Any:
        return function(*arguments)

    vars(target).update(
        _inductor_lowering_function=True,
        _inductor_lowering_output_metadata_fn=fake_of,
        _inductor_lowering_output_metadata_is_input=None if fake_of else 0,
    )
    return target


def lowered_permute(x: Any, axes: Sequence[int]) -> Any:
    from torch._inductor.lowering import lowerings

    return lowerings[torch.ops.aten.permute.default](x, axes)


def lowered_in_stride_order(x: Any, order: Sequence[int]) -> Any:
    """`order` ranks the axes' strides, from 0. What is yet to be computed takes that order, for all readers."""
    from torch._inductor import ir

    if not isinstance(x.data, ir.BaseView):
        x.realize()
    return ir.ExternKernel.require_stride_order(x, order)


def lowered_as_traced(x: Any) -> Any:
    """With the very strides of the node that is being lowered. Their order is not enough, as Inductor pads some."""
    from torch._inductor.lowering import constrain_to_fake_tensor
    from torch._inductor.virtualized import V

    return constrain_to_fake_tensor(x, V.graph.current_node.meta["val"])
