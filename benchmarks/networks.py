"""The whole models that the benchmarks run, with random weights, and how they run them."""

import copy
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from torch import nn

IMAGE, CLIP = (3, 224, 224), (3, 16, 112, 112)
WARM_UPS = 3
LAYOUTS = {3: torch.channels_last, 4: torch.channels_last_3d}  # by a sample's axes. PyTorch has none for 1D


class UNet(nn.Module):
    """Two 3x3 layers with BatchNorm a level, and transposed 2x2 layers on the way up."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()

        def level(inputs: int, width: int) -> nn.Module:
            convolutions = (nn.Conv2d(channels, width, 3, padding=1, bias=False) for channels in (inputs, width))
            return nn.Sequential(*(each for conv in convolutions for each in (conv, nn.BatchNorm2d(width), nn.ReLU())))

        self.down = nn.ModuleList(map(level, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(level(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for widen, level in zip(self.widen, self.up, strict=True):
            x = level(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


class Network(NamedTuple):
    model: Any
    sample_shape: tuple[int, ...]

    @property
    def channels_last(self) -> Any:
        return LAYOUTS.get(len(self.sample_shape), torch.preserve_format)


def _built(name: str) -> Network:
    if name == "unet":
        return Network(UNet(), (3, 256, 256))
    if name == "hifigan":
        import transformers

        return Network(transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig()), (512, 80))
    if name == "sd_vae_decoder":
        from diffusers.models.autoencoders.vae import Decoder

        return Network(Decoder(4, 3, ["UpDecoderBlock2D"] * 4, (128, 256, 512, 512)), (4, 64, 64))
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(name.removeprefix("timm/"))
        return Network(model, model.pretrained_cfg["input_size"])
    import torchvision

    is_video = name in torchvision.models.list_models(torchvision.models.video)
    return Network(torchvision.models.get_model(name), CLIP if is_video else IMAGE)


@torch.no_grad()
def network(name: str) -> Network:
    """`unet`, `hifigan`, `sd_vae_decoder`, `timm/NAME` or one of torchvision's, in fp32 on the CPU.

    It is set up so that runs can be compared: every layer bears on the output, no value leaves fp16's range, and
    nothing is dropped at random.
    """
    from torchvision.ops import StochasticDepth

    torch.manual_seed(0)
    model, shape = built = _built(name)
    for path, parameter in model.named_parameters():
        if path.endswith(("layer_scale", "bn3.weight")):
            parameter.fill_(0.2)  # ConvNeXt's 1e-6 hides its blocks, and ResNet's 1 amplifies their rounding
    for module in model.modules():
        if isinstance(module, nn.Dropout | StochasticDepth):
            module.p = 0.0
        elif name == "hifigan" and isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
            module.reset_parameters()  # its own weights are so small that the output vanishes
    torch.optim.swa_utils.update_bn([torch.randn(4, *shape)], model)
    return built


def on_the_host(case: str) -> tuple[Any, Any, Any]:
    """The model and its input as they are built, and the memory format that is channels last for them."""
    mode, name, batch, *_ = case.split(":")
    built, dtype = network(name), {"train": torch.float32, "infer": torch.float16}[mode]
    x = torch.randn(int(batch), *built.sample_shape)
    return built.model.train(mode == "train").to(dtype), x.to(dtype), built.channels_last


def set_up(case: str, backend: str, model: Any, x: Any, channels_last: Any) -> tuple[Any, Any]:
    """Sets the flags for this backend, and gives copies on the GPU."""
    is_plain = backend == "inductor"
    torch.backends.cudnn.benchmark, torch._inductor.config.freezing = True, is_plain and not model.training
    layout = channels_last if is_plain or not case.endswith(":as_built") else torch.preserve_format
    return copy.deepcopy(model).to(memory_format=layout).cuda(), x.to(memory_format=layout).cuda()


def step(model: Any, x: Any, autocast: bool) -> Any:
    """A forward pass. In training mode the backward pass too, with no optimiser."""
    if model.training:
        model.zero_grad()
    with torch.set_grad_enabled(model.training), torch.autocast("cuda", torch.bfloat16, autocast, cache_enabled=False):
        y = model(x)
    if model.training:
        y.float().square().mean().backward()
    return y.detach()


def results_of(model: Any, y: Any) -> list[Any]:
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return [y.float(), torch.cat(gradients)] if gradients else [y.float()]


def captured(model: Any, x: Any) -> tuple[Any, Any]:
    """A CUDA graph of a step, and the output that it writes."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UPS):
            step(model, x, autocast=model.training)
    with torch.cuda.graph(graph, stream=stream):
        return graph, step(model, x, autocast=model.training)
