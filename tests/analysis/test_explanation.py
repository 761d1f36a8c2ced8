"""What `run` says of a candidate."""

import re
from dataclasses import replace

import pytest
from click.testing import CliRunner
from draws import draw_pairs
from rows import problem

from convbench.algorithms import KERNELS, Candidate, ranked
from convbench.analysis.explanation import candidate_lines, time_lines
from convbench.bench import single
from convbench.bench.timing.timer import Timing
from convbench.cli import main
from convbench.cuda import driver
from convbench.cuda.driver import Footprint
from convbench.device import H100
from convbench.plan.case import Case

FOOTPRINT = Footprint(registers=168, local_bytes=0, shared_bytes=214_016, blocks_per_sm=1, wave_blocks=132)
HALO = "tma fetch=1 width=8 images=2 height=8 channels=64 pixels_on_m=0 warpgroups=1 consumers=2"


def test_run_says_what_a_candidate_is_and_what_bounds_it(monkeypatch):
    checked = single.Checked._make([None] * len(single.Checked._fields))._replace(error=0.5)
    monkeypatch.setattr(driver, "describe", lambda _: H100)
    monkeypatch.setattr(single, "run_once", lambda *_: single.Single([FOOTPRINT], checked, Timing(12.5, 0)))
    shown = CliRunner().invoke(main, ["run", "resnet", "-p", problem().summary, "-c", HALO]).stdout
    assert shown.splitlines()[3:] == [
        "method     implicit GEMM with wgmma, channels on M",
        "tile       128 pixels (8 wide, 8 high, in 2 images) by 64 channels, on one warpgroup, and two such take turns",
        "fetch      TMA loads a box of x with its halo above and below; one load serves 3 taps",
        "stages     a ring of 6 for x, and the weights stay resident; a step takes 64 input channels",
        "split      none",
        "launch     tma: 132 blocks of 384 threads",
        "           168 registers a thread, 209 KiB of shared memory a block",
        "           1 block an SM, 1.00 waves",
        "error      0.50 of its bound",
        "time       12.50 us, floor 10.27 us",
        "bound by   arithmetic",
        "           memory: 25.8 MB at 2,061 GB/s, 69% of its ceiling",
        "           arithmetic: 7.40 GFLOP at 592 TFLOP/s, 74% of the tensor cores' ceiling",
    ]


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_has_words_for_its_candidates_and_each_launch(kernel):
    for case, candidate in draw_pairs(kernel, H100, 6):
        plan = candidate.plan(case)
        lines = candidate_lines(case, candidate, plan, [FOOTPRINT] * len(plan.launches))
        assert [heading for heading, _ in lines[:5]] == ["method", "tile", "fetch", "stages", "split"]
        launches = [text for heading, text in lines if heading == "launch"]
        assert [re.match(r"\w+", text)[0] for text in launches if ", which " not in text] == [kernel]


@pytest.mark.parametrize(
    ("fields", "kernel", "bound"),
    [
        ({"kernel": 1, "padding": 0}, "tma", "memory"),
        ({"kernel": 7, "groups": 64}, "depthwise_banded", "memory"),
        ({"kernel": 7, "groups": 64}, "depthwise_strip", "arithmetic"),
        ({"batch": 1}, "tma", "the launch"),
    ],
)
def test_the_bound_follows_the_cores_that_the_kernel_uses(fields, kernel, bound):
    case = Case(problem(**fields), H100)
    assert ("bound by", bound) in time_lines(case, ranked(case)[kernel][0][1], 50.0)


def test_no_guessed_ceiling_is_shown():
    case = Case(problem(), replace(H100, name="NVIDIA H20"))
    shown = " ".join(text for _, text in time_lines(case, Candidate.parse(HALO), 50.0))
    assert "%" not in shown
    assert "floor" not in shown
