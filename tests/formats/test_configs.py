from pathlib import Path

import pytest

from convbench.errors import InputError
from convbench.formats.sweep_file import STOCK_CONFIGS, read_sweep

# Distinct problems, and convolutions in all.
SIZES = {
    "channels_first": (71, 150),
    "convnext_tiny": (8, 22),
    "hard_cases": (29, 29),
    "hifigan": (38, 74),
    "mobilenet_v2": (30, 52),
    "r3d_18": (11, 20),
    "reported": (4, 4),
    "resnet": (69, 3 * 53),
    "resnet_f32": (23, 53),
    "resnet_tf32": (23, 53),
    "resnext50": (24, 53),
    "sd_unet": (35, 98),
    "sd_vae_decoder": (13, 36),
    "vit_b_16": (1, 1),
    "convnext_tiny_fused": (8, 22),
    "darknet53_fused": (16, 52),
    "efficientnet_b0_fused": (46, 81),
    "hifigan_fused": (50, 74),
    "mobilenet_v2_fused": (30, 52),
    "r3d_18_fused": (18, 20),
    "resnet50_fused": (27, 53),
    "resnext50_fused": (28, 53),
    "sd_unet_fused": (43, 98),
    "sd_vae_decoder_fused": (17, 36),
    "vit_b_16_fused": (1, 1),
    "gradients": (127, 294),
    "hard_gradients": (14, 14),
    "resnet50_gradients": (45, 105),
    "resnet_f32_gradients": (45, 105),
    "resnet_tf32_gradients": (45, 105),
    "transposed": (17, 17),
}


@pytest.mark.parametrize("path", sorted(STOCK_CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_config_holds_its_whole_model_by_name(path):
    problems = read_sweep(path)
    assert (len(problems), sum(problem.count for problem in problems)) == SIZES[path.stem]
    assert len({(problem.name, problem.batch, problem.direction) for problem in problems}) == len(problems)
    assert all(problem.name != problem.summary for problem in problems)


def test_resnet_costs_its_known_4_09_billion_products_an_image():
    flops = sum(problem.count * problem.flops for problem in read_sweep(Path("resnet")))
    assert flops / 2 / (1 + 32 + 256) == pytest.approx(4.09e9, rel=0.002)


@pytest.mark.parametrize("spelling", ["configs/resnet.yaml", "resnet.yaml", "resnet"])
def test_a_stock_config_is_found_from_any_folder(spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resnet").mkdir()
    assert len(read_sweep(Path(spelling))) == 69


def test_a_users_file_comes_before_a_stock_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resnet.yaml").write_text("- {name: mine, in_channels: 1, out_channels: 1, size: [4], kernel: 1}")
    assert [problem.name for problem in read_sweep(Path("resnet.yaml"))] == ["mine"]


@pytest.mark.parametrize(
    ("spelling", "cause"), [("mine/resnet.yaml", "No such file"), ("resnet.csv", "No such file"), ("resnt", "resnet")]
)
def test_other_missing_paths_are_errors(spelling, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        read_sweep(Path(spelling))
