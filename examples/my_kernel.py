"""A plug-in: `convbench sweep resnet -p 'layer1.*' --plugin examples/my_kernel.py`"""

from math import ceil
from pathlib import Path
from typing import NamedTuple

from convbench.plugin import Case, Description, Kernel, Plan, Pointer, launch, require

SOURCE = Path(__file__).with_name("my_kernel.cu")


class Config(NamedTuple):
    threads: int
    pixels: int


def configs(case: Case) -> list[Config]:
    p = case.problem
    require(p.rank == 2 and p.groups == 1 and max(p.dilation) == 1, "it takes 2D layers with no groups or dilation")
    require(all(high == wide for high, wide in (p.kernel, p.stride, p.padding)), "it takes square filters")
    return [Config(threads, pixels) for threads in (64, 128) for pixels in (4, 8)]


def plan(case: Case, config: Config) -> Plan:
    p = case.problem
    out_height, out_width = p.out_size
    channel_tiles = ceil(p.out_channels / config.threads)
    layer = {"IN_CHANNELS": p.in_channels, "OUT_CHANNELS": p.out_channels, "TAPS": p.kernel[0], "STRIDE": p.stride[0]}
    convolve = launch(
        SOURCE,
        case,
        grid=(channel_tiles * ceil(out_width / config.pixels), out_height, p.batch),
        block=config.threads,
        arguments=[Pointer("x"), Pointer("w"), Pointer("y"), *p.size, out_width],
        parameters=layer | {"PADDING": p.padding[0], "PIXELS": config.pixels, "CHANNEL_TILES": channel_tiles},
    )
    return Plan([convolve])


def describe(case: Case, config: Config) -> Description:
    return Description("a loop over the taps", f"{config.pixels} pixels a thread", on_tensor_cores=False)


KERNELS = [
    Kernel(source=SOURCE, config=Config, configs=configs, plan=plan, describe=describe, supports={"dtype": ["f16"]})
]
