"""What the launcher does on the host."""

import ctypes
from contextlib import nullcontext
from dataclasses import replace

import pytest

from convbench.cuda import driver
from convbench.cuda.launcher import _PreparedLaunch, map_memory
from convbench.device import H100
from convbench.errors import PluginError
from convbench.plan.launch import Binary, Launch
from convbench.plan.structs import Pointer


def test_tensor_maps_lie_on_64_bytes():
    assert {ctypes.addressof(memory) % 64 for memory in [map_memory() for _ in range(32)]} == {0}


def test_a_launch_has_its_shape_its_numbers_and_dependent_launch_only_if_it_awaits():
    launch = Launch(Binary.of("direct/direct.cu", 90, "f16"), 24, 64, 0, (-7, 0.5), cluster=2)
    plain = _PreparedLaunch(launch, None, (), dependent=True)
    shaped = _PreparedLaunch(
        replace(launch, grid_shape=(2, 3, 4), block_shape=(32, 2), dependent=False), None, (), True
    )
    shapes = [
        [getattr(each.config, f"{of}Dim{axis}") for of in ("grid", "block") for axis in "XYZ"]
        for each in (plain, shaped)
    ]
    assert shapes == [[24, 1, 1, 64, 1, 1], [2, 3, 4, 32, 2, 1]]
    assert (plain.config.numAttrs, shaped.config.numAttrs) == (2, 1)
    whole, fraction = shaped._arguments
    assert (ctypes.c_int32.from_address(whole).value, ctypes.c_float.from_address(fraction).value) == (-7, 0.5)


@pytest.mark.parametrize(("cluster", "wave_blocks"), [(1, 2 * 132), (4, 4 * 60)])
def test_a_wave_of_clusters_is_what_the_driver_says(monkeypatch, cluster, wave_blocks):
    monkeypatch.setattr(driver, "entered", nullcontext)
    monkeypatch.setattr(driver, "describe", lambda _: H100)
    monkeypatch.setattr(driver.cu, "cuFuncGetAttribute", lambda *_: (0, 100))
    monkeypatch.setattr(driver.cu, "cuOccupancyMaxActiveBlocksPerMultiprocessor", lambda *_: (0, 2))
    monkeypatch.setattr(driver.cu, "cuOccupancyMaxActiveClusters", lambda *_: (0, 60))
    launch = Launch(Binary.of("direct/direct.cu", 90, "f16"), 24, 64, 4096, (), cluster)
    config = _PreparedLaunch(launch, None, (), dependent=True).config
    assert driver.footprint(0, None, config) == (100, 100, 4196, 2, wave_blocks)


@pytest.mark.parametrize(
    ("sizes", "words"), [([8, 4], "takes 2 arguments, and was given 3"), ([8, 4, 8], "takes 8 bytes as argument 3")]
)
def test_a_plugins_arguments_must_be_those_that_its_function_takes(monkeypatch, sizes, words):
    def prepared(sizes):
        monkeypatch.setattr(driver.cu, "cuFuncGetParamInfo", lambda _, i: (0, 0, sizes[i]) if i < len(sizes) else (1,))
        return _PreparedLaunch(
            Launch(Binary("/own.cu", "sm_80", ()), 1, 1, 0, (Pointer("x"), 7, 0.5)), None, ["x"], False
        )

    assert prepared([8, 4, 4]).pointers
    with pytest.raises(PluginError, match=words):
        prepared(sizes)
