"""The whole models that the benchmarks run, with random weights."""

from typing import Any, NamedTuple

import torch
from torch import nn

IMAGE, CLIP = (3, 224, 224), (3, 16, 112, 112)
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
