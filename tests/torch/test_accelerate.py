"""`accelerate` on CPU tensors: the sweep runs on a stand-in worker, and launches are computed with NumPy.

test_accelerate_gpu.py runs `OnAnyDevice` on a GPU as well.
"""

import copy
import io
import pickle
from functools import partial
from types import SimpleNamespace

import pytest
from torch_cases import HAS_TORCHSCRIPT, WIN, OnAnyDevice, agree, gradients, tiny

from convbench import Problem, console, select
from convbench.device import H100, KNOWN_DEVICES
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.table import Table
from convbench.problem import SHAPE_FIELDS

torch = pytest.importorskip("torch")
nn = torch.nn

from convbench.torch import accelerate, problems, restore, tuning  # noqa: E402
from convbench.torch.eager import timing  # noqa: E402
from convbench.torch.eager.switch import routes_of  # noqa: E402
from convbench.torch.report import Times  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*torch.jit")


class TestOnTheCpu(OnAnyDevice):
    @pytest.fixture
    def tuned(self, bench):
        case = tiny()
        assert [layer.switched for layer in accelerate(case.model, case.x).layers] == [True, True]
        return case

    @pytest.fixture
    def switch(self):
        return accelerate

    @pytest.mark.parametrize("dynamic", [None, True])
    def test_a_compiled_model_falls_back_on_other_shapes(self, tuned, ran, dynamic):
        compiled = torch.compile(tuned.model, backend="aot_eager", fullgraph=True, dynamic=dynamic)
        with torch.no_grad():
            for x in (tuned.x, torch.cat([tuned.x] * 2), torch.cat([tuned.x] * 3), tuned.x):
                agree(compiled(x), tuned.twin(x))
        assert len(ran) == 4

    def test_the_operator_passes_pytorchs_checks(self, tuned):
        layer = tuned.model[3]
        [route] = routes_of(layer)
        x = tuned.model[:3](tuned.x).detach().requires_grad_()
        arguments = x, layer.weight, layer.bias, route.y_shape, route.y_strides, *route.options[:5]
        assert set(torch.library.opcheck(torch.ops.convbench.conv.default, arguments).values()) == {"SUCCESS"}

    def test_tracers_and_transforms_see_pytorchs_convolution(self, tuned, ran):
        from torch.fx.experimental.proxy_tensor import make_fx

        model, x = tuned.model, tuned.x
        with torch.no_grad():
            model(x)
            ran.clear()
            traced = [
                *([torch.jit.trace(model, x, check_trace=False), torch.jit.script(model)] if HAS_TORCHSCRIPT else []),
                make_fx(model)(x),
                make_fx(model, pre_dispatch=True)(x),
                torch.func.functionalize(model),
                torch.export.export(model, (x,)).module(),
                lambda x: torch.vmap(model)(x[None])[0],
                lambda x: torch.func.jvp(model, (x,), (x,))[0],
            ]
            for each in traced:
                agree(each(-x).contiguous(), tuned.twin(-x).contiguous())
        assert not ran

    @pytest.mark.parametrize("compiled", [False, True])
    def test_tangents_survive(self, tuned, compiled):
        def tangent(model, x):
            return torch.func.jvp(model, (x,), (x,))[1].contiguous()

        with torch.no_grad():
            tuned.model(tuned.x)
            ours = torch.compile(tangent, backend="eager") if compiled else tangent
            agree(ours(tuned.model[0], tuned.x), tangent(tuned.twin[0], tuned.x))

    def test_a_function_mode_sees_the_convolution_but_a_default_device_is_no_obstacle(self, tuned, ran):
        class Doubles(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                result = func(*args, **kwargs or {})
                return 2 * result if func is torch.conv2d else result

        with torch.device("cpu"):
            tuned.model(tuned.x)
        with Doubles():
            agree(tuned.model[0](tuned.x), tuned.twin[0](tuned.x))
        assert len(ran) == 2

    @pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
    @pytest.mark.parametrize("position", range(3))
    def test_a_nested_tensor_gets_pytorchs_error(self, tuned, position):
        layer = tuned.model[3]
        tensors = [tuned.model[:3](tuned.x), layer.weight, layer.bias]
        layer._conv_forward(*tensors)
        tensors[position] = torch.nested.nested_tensor(list(tensors[position].detach()))
        with pytest.raises(RuntimeError):
            layer._conv_forward(*tensors)

    def test_problems_sees_switched_layers_and_restore_undoes_them(self, tuned, ran):
        assert problems(tuned.model, tuned.x) == problems(tuned.twin, tuned.x)
        assert routes_of(tuned.model[0])
        restore(tuned.model)
        assert vars(tuned.model[0]).keys() == vars(tuned.twin[0]).keys()

    def test_a_pickle_brings_its_table_and_holds_only_on_its_gpu(self, tuned, monkeypatch):
        accelerate(tuned.model, tuned.x, retune=True)
        pickled = pickle.dumps(tuned.model)
        tables._registered.clear()
        assert routes_of(pickle.loads(pickled)[0])
        assert [len(table.devices[H100.name]) for table in tables._registered] == [1, 1]
        monkeypatch.setattr(tuning, "describe", lambda ordinal: KNOWN_DEVICES["a100"])
        assert not routes_of(pickle.loads(pickled)[0])

    def test_later_runs_add_shapes_and_revise_verdicts(self, tuned, bench, ran):
        accelerate(tuned.model, tuned.x[:1])
        assert len(routes_of(tuned.model[0])) == 2
        bench.times = WIN[::-1]
        accelerate(tuned.model, tuned.x)
        assert [route.y_shape[0] for route in routes_of(tuned.model[0]) if route.wins] == [1]

    @pytest.mark.usefixtures("fresh_backend")
    def test_a_new_size_follows_the_nearest_that_was_timed(self, tuned, bench, ran):
        bench.times = WIN[::-1]
        accelerate(tuned.model, torch.cat([tuned.x] * 8))
        for copies, calls in (2, 2), (7, 0), (8, 0):
            ran.clear()
            tuned.model(torch.cat([tuned.x] * copies))
            assert len(ran) == calls

    @pytest.mark.usefixtures("fresh_backend")
    def test_a_new_size_must_outlast_a_slower_call_on_the_host(self, tuned, bench, ran):
        bench.times = [Times(100.0, 10.0), Times(50.0, 20.0)]
        assert accelerate(tuned.model, tuned.x).layers[0].switched
        for rows, calls in (4, 2), (1, 0):  # of 9
            ran.clear()
            tuned.model(tuned.x[:, :, :rows].clone(memory_format=torch.channels_last))
            assert len(ran) == calls

    def test_a_new_size_stays_with_pytorch_on_a_gpu_with_no_measurements(self, tuned, ran, monkeypatch):
        monkeypatch.setattr("convbench.torch.eager.sizes.describe", lambda _: KNOWN_DEVICES["a100"])
        agree(tuned.model(tuned.x[:1]), tuned.twin(tuned.x[:1]))
        assert not ran

    def test_only_retune_sweeps_and_later_runs_use_what_it_found(self, tuned, bench, tmp_path):
        known = []
        for retune in (False, True, False):
            accelerate(tuned.twin, tuned.x, retune=retune, progress=lambda problem, was_known: known.append(was_known))
        assert (known, len(tables._registered)) == ([False] * 4 + [True] * 2, 1)
        tables._registered.clear()  # as in a new process
        accelerate(tuned.twin, tuned.x)
        assert (bench.sweeps, len(tables._registered)) == (1, 1)
        [stored] = (tmp_path / "tables").iterdir()
        stored.write_text("damaged")
        accelerate(tuned.twin, tuned.x, retune=True)
        assert bench.sweeps == 2


def test_a_twin_that_the_selector_calls_exact_is_not_swept(bench):
    x = torch.zeros(2, 8, 9, 10, dtype=torch.float16)
    accelerate(nn.Conv2d(8, 8, 3, bias=False).half().eval(), x, retune=True)
    for dtype in (torch.float16, torch.bfloat16):
        [entry] = accelerate(nn.Conv2d(8, 8, 3).to(dtype), x.to(dtype)).layers
        assert (entry.switched, select(entry.problem).source) == (True, "exact")
        tables._registered.clear()  # the next finds the entry in the cache folder
    assert bench.sweeps == 1


def test_the_shipped_table_serves_a_layer_with_a_bias(bench):
    shipped = tables.shipped_table().devices[H100.name][0].problem
    biased = Problem(**{field: getattr(shipped, field) for field in SHAPE_FIELDS} | {"bias": True})
    assert list(tuning.tune([biased], 0, False, lambda *_: None)) == [biased]
    assert (bench.sweeps, tables._registered) == (0, [])


@pytest.mark.parametrize("forbid", ["cudnn", "environment"])
def test_a_layer_that_was_tuned_for_tf32_heeds_a_later_ban(bench, launches, monkeypatch, forbid):
    layer, x = nn.Conv2d(4, 4, 1), torch.zeros(1, 4, 3, 3)
    accelerate(layer, x)
    if forbid == "cudnn":
        layer(x)
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    else:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    launches.clear()
    layer(x)
    assert not launches
    accelerate(layer, x)
    assert {launch.case.problem.dtype for launch in launches} == {"f32"}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 4, padding="same", dilation=3, groups=2), (2, 4, 20)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3)), (1, 4, 20)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(4, 6, 4, 2, 1)), (2, 4, 20)),
        (lambda: nn.Conv2d(4, 6, 3, 2, 1, bias=False), (2, 4, 7, 8)),
        (lambda: nn.Conv2d(4, 6, 1).to(memory_format=torch.channels_last), (1, 4, 1, 1)),
        (lambda: nn.Conv2d(4, 6, 3, 1, (1, 2), padding_mode="circular"), (2, 4, 7, 8)),
        (lambda: nn.Conv3d(4, 4, 2, padding=1, groups=4).to(memory_format=torch.channels_last_3d), (2, 4, 3, 4, 5)),
    ],
)
def test_ranks_layouts_padding_and_autocast(bench, ran, make, shape, autocast):
    layer, x = make(), torch.randn(shape, requires_grad=True)
    twin = copy.deepcopy(layer)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        [entry] = accelerate(layer, x).layers
        single = "f32" if entry.problem.kind == "depthwise" else "tf32"
        assert (entry.switched, entry.problem.dtype) == (True, "bf16" if autocast else single)
        ran.clear()
        agree(layer(x), twin(x))
        for actual, expected in zip(gradients(layer, x), gradients(twin, x), strict=True):
            torch.testing.assert_close(actual, expected, rtol=0, atol=0.05 * expected.abs().max().item())
    with torch.autocast("cpu", torch.bfloat16, enabled=not autocast):
        agree(layer(x), twin(x))
    assert len(ran) == 4


@pytest.mark.parametrize("autocast", [False, True])
def test_float32_models_compile_whole_and_heed_the_tf32_flag(bench, ran, autocast):
    case = tiny(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast), torch.no_grad():
        accelerate(case.model, case.x)
        ran.clear()
        agree(torch.compile(case.model, backend="aot_eager", fullgraph=True)(case.x), case.twin(case.x))
        assert len(ran) == 2
        with torch.backends.cudnn.flags(allow_tf32=False):
            case.model(case.x)
    assert len(ran) == (4 if autocast else 2)


@pytest.mark.parametrize(
    ("ours", "reason"),
    [
        (Times(9.9, 12.0), "no faster on the GPU"),
        (Times(4.0, 16.0), "slower in eager mode"),
        (Times(4.0, 15.0), ""),
    ],
)
def test_a_layer_must_win_on_the_gpu_and_not_lose_on_the_host(bench, ours, reason):
    bench.times = [WIN[0], ours]
    layer = nn.Conv2d(4, 4, 1)
    [entry] = accelerate(layer, torch.zeros(1, 4, 3, 3)).layers
    assert (entry.pytorch, entry.convbench, entry.reason) == (WIN[0], ours, reason)
    assert bool(routes_of(layer)) == entry.switched == (not reason)


def test_half_of_the_gains_in_eager_mode_pay_for_the_layers_that_save_most_gpu_time(bench, monkeypatch):
    times = iter([[Times(70.0, 20.0), Times(40.0, 20.0)], *([Times(10.0, 15.0), Times(us, 20.0)] for us in (8.0, 2.0))])
    monkeypatch.setattr(timing, "race", lambda *_: next(times))
    model = nn.Sequential(*(nn.Conv1d(4, 4, 3) for _ in range(3))).eval()
    assert [each.reason for each in accelerate(model, torch.zeros(1, 4, 9)).layers] == ["", "slower in eager mode", ""]


def test_the_report_names_every_convolution(bench):
    class Own(nn.Conv2d):
        def forward(self, x):
            return torch.conv2d(x, self.weight)

    shared = nn.Conv2d(4, 4, 1)
    layers = shared, shared, nn.Conv2d(4, 4, 1), Own(4, 4, 1), nn.ConvTranspose2d(4, 4, 1), nn.Flatten(0, 1)
    report = accelerate(nn.Sequential(*layers, nn.Conv2d(4, 4, 1)).eval(), torch.zeros(1, 4, 3, 3))
    assert (report.saving_us, bench.races) == (24.0, 2)
    assert [" ".join(line.split()) for line in str(report).splitlines()] == [
        "layer calls PyTorch us convbench us switched",
        "0 2 10.0 4.0 yes",
        "2 1 10.0 4.0 yes",
        """3 1 no: it is not a layer's plain call; torch.compile(backend="convbench") takes it""",
        "4 1 10.0 4.0 yes",
        """6 1 no: its input has no batch axis; torch.compile(backend="convbench") takes it""",
        "switched 3 of 5, to save 24.0 us of GPU time a forward pass",
    ]


@pytest.mark.parametrize(
    ("ours", "layout", "retune", "advice"),
    [
        (Times(11.0, 12.0), torch.contiguous_format, False, "try retune=True or a channels-last model"),
        (Times(11.0, 12.0), torch.channels_last, True, ""),
        (Times(4.0, 30.0), torch.channels_last, False, "the host sets its pace"),
    ],
)
def test_the_report_says_what_would_help(bench, ours, layout, retune, advice):
    bench.times = [WIN[0], ours]
    layer, x = (each.to(memory_format=layout) for each in (nn.Conv2d(4, 4, 3).eval(), torch.zeros(1, 4, 5, 5)))
    [entry] = accelerate(layer, x, retune=retune).layers
    assert entry.advice.partition(":")[0] == advice


@pytest.mark.parametrize("winner", range(3))
def test_each_direction_switches_by_itself(bench, launches, monkeypatch, winner):
    times = iter(WIN if index == winner else WIN[::-1] for index in range(3))
    monkeypatch.setattr(timing, "race", lambda *_: next(times))
    layer, x = nn.Conv2d(4, 6, 2, padding="same"), torch.randn(2, 4, 5, 5, requires_grad=True)
    twin = copy.deepcopy(layer)
    assert f"switched {min(winner, 1)} of 2" in str(accelerate(layer, x)).splitlines()[-1]
    for each in (layer, pickle.loads(pickle.dumps(layer))):
        launches.clear()
        torch.testing.assert_close(gradients(each, x), gradients(twin, x), rtol=0, atol=1e-4)
        assert [launch.case.problem.direction for launch in launches] == [("forward", "dgrad", "wgrad")[winner]]


def test_gradients_of_gradients(bench):
    def penalty(layer):
        [dx] = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), layer.weight)

    layer, x = nn.ConvTranspose1d(4, 4, 3, 2), torch.randn(2, 4, 5, requires_grad=True)
    twin = copy.deepcopy(layer)
    accelerate(layer, x)
    torch.testing.assert_close(penalty(layer), penalty(twin))


def test_a_transposed_layer_is_still_pytorchs_in_every_other_way(bench, ran):
    model, x = nn.Sequential(nn.ConvTranspose2d(4, 4, 3, 2)).eval(), torch.randn(2, 4, 5, 5)
    twin = copy.deepcopy(model)
    accelerate(model, x)
    ran.clear()
    agree(model[0](x, output_size=(12, 12)), twin[0](x, output_size=(12, 12)))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    traced = [torch.jit.trace(model, x, check_trace=False)] if HAS_TORCHSCRIPT else []
    for each in (compiled, *traced, torch.export.export(model, (x,)).module()):
        agree(each(x), twin(x))
    assert not ran
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        agree(each[0](input=x), twin(x))
    assert len(ran) == 3
    if HAS_TORCHSCRIPT:
        agree(torch.jit.script(model)(x), twin(x))
    agree(model(x), twin(x))


def test_a_transposed_layer_whose_forward_is_wrapped_still_copies(bench):
    layer, x = nn.ConvTranspose1d(4, 4, 3, 2).eval(), torch.randn(2, 4, 5)
    twin = copy.deepcopy(layer)
    accelerate(layer, x)
    layer.inner, layer.forward = layer.forward, partial(doubled, layer)
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        agree(each(x), 2 * twin(x))
    restore(layer)
    layer.forward = vars(layer).pop("inner")
    agree(pickle.loads(pickle.dumps(layer))(x), twin(x))


def doubled(layer, x):
    return 2 * layer.inner(x)


def test_batched_gradients_and_the_strides_of_dx_are_pytorchs(bench):
    layer, x = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last), torch.randn(1, 2, 3, 3, requires_grad=True)
    twin = copy.deepcopy(layer)
    accelerate(layer, x)
    agree(*(torch.autograd.functional.jacobian(each, x, vectorize=True) for each in (layer, twin)))
    agree(*(gradients(each, x)[0] for each in (layer, twin)))


@pytest.mark.usefixtures("fresh_backend")
def test_a_size_that_lost_stays_lost_once_another_wins(bench, ran):
    case = tiny()
    for bench.times, x in (WIN[::-1], case.x), (WIN, case.x[:1]):
        accelerate(case.model, x)
    ran.clear()
    case.model(case.x)
    assert not ran


def test_a_method_of_a_module_serves_as_the_model(bench):
    class Codec(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Conv1d(4, 4, 3), nn.Conv1d(4, 4, 3)

        def decode(self, x, gain):
            return gain * self.decoder(x)

    codec, example = Codec(), (torch.zeros(1, 4, 9), 2)
    assert [each.problem.name for each in accelerate(codec.decode, example).layers] == ["decoder"]
    assert [bool(routes_of(each)) for each in codec.children()] == [False, True]
    restore(codec.decode)
    assert not routes_of(codec.decoder)
    with pytest.raises(InputError, match="or a method of one, got a function"):
        accelerate(Codec.decode, example)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(bench, monkeypatch, terminal):
    monkeypatch.setattr(console, "err", console.PlainConsole(file=(shown := io.StringIO()), force_terminal=terminal))
    case = tiny()
    accelerate(case.model, case.x)
    assert ("2/2" in shown.getvalue()) == terminal


def test_a_wrong_or_missing_kernel_is_never_switched_to(bench, monkeypatch):
    case = tiny()
    monkeypatch.setattr("convbench.library.call.Call.run", lambda call, given, _: given[-1].fill_(float("nan")))
    assert {layer.reason for layer in accelerate(case.model, case.x).layers} == {"its output differs from PyTorch's"}
    monkeypatch.setattr(tuning, "rank", lambda rows: SimpleNamespace(table=Table({})))
    report = accelerate(case.model, case.x, retune=True)
    assert {layer.reason for layer in report.layers} == {"no candidate passed the sweep"}
    assert not any(map(routes_of, case.model))


def test_a_layer_is_not_judged_under_other_flags_than_it_runs_with(bench):
    class Strict(nn.Conv2d):
        def forward(self, x):
            with torch.backends.cudnn.flags(allow_tf32=False):
                return super().forward(x)

    [entry] = accelerate(Strict(4, 4, 1), torch.zeros(1, 4, 3, 3)).layers
    assert (entry.problem.dtype, entry.reason) == ("f32", "it runs under settings that the model changes itself")


def test_a_model_on_the_cpu_is_refused():
    case = tiny()
    with pytest.raises(InputError, match="the layer 0 is on the device cpu"):
        accelerate(case.model, case.x)
