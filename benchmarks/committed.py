"""The committed measurements, in the groups that the manual's figures and picture show."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from convbench.analysis.directions import by_direction
from convbench.analysis.kinds import kind_of
from convbench.analysis.merging import merged_outcomes
from convbench.analysis.summary import Outcome, Totals, totals
from convbench.formats.results import read_results
from convbench.problem import Problem

ROOT = Path(__file__).parent.parent
KINDS = ("pointwise", "dense 1D", "dense 2D", "dense 3D", "grouped", "depthwise", "thin", "tf32", "f32")
MODEL_NAMES = {
    "convnext_tiny": "ConvNeXt-T",
    "efficientnet_b0": "EfficientNet-B0",
    "hifigan": "HiFi-GAN",
    "mobilenet_v2": "MobileNetV2",
    "r3d_18": "R3D-18",
    "resnet50": "ResNet-50",
    "sd_vae_decoder": "SD VAE decoder",
    "unet": "U-Net",
}


class Layer(NamedTuple):
    config: str  # the stem of its results file
    problem: Problem
    speedup: float
    outcome: Outcome


class Layers(list[Layer]):
    """Layers of one device and one launch mode, with the figures over them."""

    def where(self, wanted: Callable[[Layer], bool]) -> "Layers":
        return Layers(filter(wanted, self))

    @property
    def totals(self) -> Totals:
        [total] = totals(each.outcome for each in self)
        return total

    @property
    def highest(self) -> float:
        return max(each.speedup for each in self)

    @property
    def floor_share(self) -> float:
        return geometric_mean(each.outcome.floor_share for each in self if each.outcome.floor_share)

    @property
    def losses(self) -> list[Layer]:
        """The worst first."""
        return sorted(self.where(lambda each: each.speedup < 1), key=lambda each: each.speedup)

    @property
    def in_16_bits(self) -> "Layers":
        return self.where(lambda each: each.problem.element_bytes == 2)

    @property
    def ungrouped(self) -> "Layers":
        return self.where(lambda each: each.problem.groups == 1)

    def speedup_of(self, algorithm: str) -> float:
        """If it were the only one."""
        return geometric_mean(
            each.speedup * each.outcome.time_us / each.outcome.best[algorithm].time_us for each in self
        )

    @property
    def by_config(self) -> dict[str, "Layers"]:
        return self._grouped(lambda each: each.config, sorted({each.config for each in self}))

    @property
    def by_kind(self) -> dict[str, "Layers"]:
        """`kind_of` puts the variant after the kind, as in `thin dgrad`. Here the variants go together."""
        return self._grouped(lambda each: next(filter(kind_of(each.problem).startswith, KINDS)), KINDS)

    @property
    def by_direction(self) -> dict[str, "Layers"]:
        return {name: Layers(group) for name, group in by_direction(self, lambda each: each.problem).items()}

    def _grouped(self, name_of: Callable[[Layer], str], names: Sequence[str]) -> dict[str, "Layers"]:
        groups = {name: Layers() for name in names}
        for each in self:
            groups[name_of(each)].append(each)
        return {name: group for name, group in groups.items() if group}


@dataclass(frozen=True)
class Stock:
    """The results of the stock configs. Each layer is in one group."""

    plain: Layers
    fused: Layers
    gradients: Layers  # and transposed layers
    channels_first: Layers
    reported: Layers  # picked for being slow in other libraries, so they would lift any mean


class Model(NamedTuple):
    name: str
    batch: int
    compiled_ms: float
    convbench_ms: float

    @property
    def speedup(self) -> float:
        return self.compiled_ms / self.convbench_ms


def read_layers(files: Iterable[Path]) -> Layers:
    layers = Layers()
    for file in sorted(files):
        for outcome in merged_outcomes(read_results(file)):
            if outcome.speedup is None:
                # Leaving it out would hide a failure behind a better mean.
                raise ValueError(f"{file}: convbench or cuDNN has no time for {outcome.problem.summary}")
            layers.append(Layer(file.stem, outcome.problem, outcome.speedup, outcome))
    return layers


def read_stock(folder: Path) -> Stock:
    stock = Stock(Layers(), Layers(), Layers(), Layers(), Layers())
    for layer in read_layers(folder.glob("*.csv")):
        if layer.config == "reported":
            stock.reported.append(layer)
        elif layer.config.endswith("_fused"):
            stock.fused.append(layer)
        elif layer.problem.layout == "channels_first":
            stock.channels_first.append(layer)
        elif layer.problem.direction != "forward" or layer.problem.transposed:
            stock.gradients.append(layer)
        else:
            stock.plain.append(layer)
    return stock


def read_models(file: Path) -> dict[str, list[Model]]:
    """What benchmarks/models.py wrote, under `Inference` and `Training`."""
    modes: dict[str, list[Model]] = {"infer": [], "train": []}
    for row in csv.DictReader(file.read_text().splitlines()):
        mode, network, batch, *variant = row["case"].split(":")
        name = " ".join([MODEL_NAMES.get(network, network), *variant])
        modes[mode].append(Model(name, int(batch), float(row["compiled_ms"]), float(row["convbench_ms"])))
    return {"Inference": modes["infer"], "Training": modes["train"]}


def mean_speedup(models: Iterable[Model]) -> float:
    return geometric_mean(model.speedup for model in models)
