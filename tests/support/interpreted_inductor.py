"""Inductor up to its last pass. The graph is then run node by node, since generating its code takes many seconds."""

from contextlib import contextmanager
from functools import partial
from inspect import unwrap
from unittest import mock

import torch
from torch._inductor import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.virtualized import V

from convbench.torch.compile import layouts, traced_strides

LOWERINGS = {
    unwrap(layouts.innermost): lambda x, axis: x.movedim(axis, -1).contiguous().movedim(-1, axis),
    unwrap(traced_strides.with_traced_strides): lambda x: x,
    layouts.channels_first: lambda y: y.movedim(-1, 1),
}


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        return LOWERINGS.get(unwrap(target), target)(*args, **kwargs)


def _inner_compile(module, example_inputs, is_inference=False, **_):
    view_to_reshape(module)
    with torch.no_grad():
        fake_mode = compile_fx.fake_tensor_prop(module, example_inputs)
    with V.set_fake_mode(fake_mode):
        compile_fx._recursive_post_grad_passes(module, is_inference)

    def run(arguments):
        return _Interpreter(module).run(*arguments)

    run._boxed_call = True
    return run


@contextmanager
def interpreted():
    with (
        mock.patch.object(compile_fx, "compile_fx", partial(compile_fx.compile_fx, inner_compile=_inner_compile)),
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(pattern_matcher=False),  # whose patterns take seconds to trace
    ):
        yield
