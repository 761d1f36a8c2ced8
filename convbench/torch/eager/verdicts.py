"""Which layers switch, going by their times, and what would help those that do not.

In eager mode the host may set the pace, and a call of convbench's can take it longer than one of PyTorch's.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from convbench.problem import Problem
from convbench.torch.report import Layer, Times

MIN_SPEEDUP = 1.03  # a smaller gain is within the noise of the timing
HOST_WEIGHT = 1.3  # of our call's time, as its Python also leaves the CPU's caches colder for the layers after it
SPENT_SHARE = 0.5  # of what the other layers gain in eager mode
SIMILAR_SHARE = 0.75  # a layer that only the others' gains paid for serves sizes from this share of its own on
BACKEND = 'torch.compile(backend="convbench")'


def on_the_gpu(problem: Problem, theirs: Times, ours: Times, was_swept: bool) -> Layer:
    if MIN_SPEEDUP * ours.device_us < theirs.device_us:
        return Layer(problem, theirs, ours)
    helps = [] if was_swept else ["retune=True"]
    if problem.layout == "channels_first":
        helps.append(f"channels last, as under {BACKEND}" if problem.rank == 1 else "a channels-last model")
    return Layer(problem, theirs, ours, "no faster on the GPU", f"try {' or '.join(helps)}" if helps else "")


def _times(layer: Layer) -> tuple[Times, Times]:
    """PyTorch's and convbench's, of a layer that was timed."""
    assert layer.pytorch
    assert layer.convbench
    return layer.pytorch, layer.convbench._replace(host_us=HOST_WEIGHT * layer.convbench.host_us)


def _eager_loss_us(layer: Layer) -> float:
    theirs, ours = _times(layer)
    return layer.problem.count * (ours.eager_us - theirs.eager_us)


def in_eager_mode(layers: Mapping[Hashable, Layer]) -> dict[Hashable, Layer]:
    """The same, less those that would make the model slower there. Those that save most GPU time for it come first."""
    losses_us = {key: _eager_loss_us(layer) for key, layer in layers.items() if layer.switched}
    spare_us, judged = -SPENT_SHARE * sum(min(0, loss_us) for loss_us in losses_us.values()), dict(layers)
    losing = (key for key, loss_us in losses_us.items() if loss_us > 0)
    for key in sorted(losing, key=lambda key: losses_us[key] / layers[key].saving_us):
        if losses_us[key] <= spare_us:
            spare_us -= losses_us[key]
        else:
            advice = f'the host sets its pace: try a larger batch, or {BACKEND} with mode="reduce-overhead"'
            judged[key] = replace(layers[key], reason="slower in eager mode", advice=advice)
    return judged


def least_share(layer: Layer) -> float:
    """Of a switched layer's size: below it, the host would make it lose in eager mode."""
    theirs, ours = _times(layer)
    return 0.0 if ours.host_us <= theirs.host_us else min(SIMILAR_SHARE, ours.host_us / theirs.device_us)
