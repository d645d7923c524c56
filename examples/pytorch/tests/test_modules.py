import copy

import pytest
import torch
from comparing import FORMATS, MODULES, outermost_operators, sample
from normshift_torch import BatchNorm, GroupNorm, InstanceNorm, Shift, functional, options
from normshift_torch.operators import NormCall, operator_for
from normshift_torch.shift_ops import PATTERNS, shift_by_padding
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

KINDS = {
    "group": (nn.GroupNorm, GroupNorm, (4, 16)),
    "batch": (nn.BatchNorm2d, BatchNorm, (16,)),
    "instance": (nn.InstanceNorm2d, InstanceNorm, (16,)),
}


def pair(kind, device, activation="identity", **settings):
    stock_class, our_class, sizes = KINDS[kind]
    settings = {"affine": True} | settings
    stock, ours = (
        stock_class(*sizes, **settings),
        our_class(*sizes, activation=activation, negative_slope=0.2, **settings),
    )
    for parameter in stock.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(stock.state_dict())
    return stock.to(device), ours.to(device)


def results(module, y, inputs, dy, **how):
    return y, torch.autograd.grad(y, [*inputs, *module.parameters()], dy, **how), module.state_dict()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", MODULES)
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("training", [True, False])
def test_norms_match_torch_and_keep_the_format(device, kind, activation, memory_format, training):
    stock, ours = (module.train(training) for module in pair(kind, device, activation))
    x, residual, dy = sample(device, memory_format), sample(device, memory_format), sample(device)
    got = results(ours, ours(x, residual), (x, residual), dy)
    assert_close(got, results(stock, MODULES[activation](stock(x) + residual), (x, residual), dy), atol=1e-4, rtol=1e-4)
    assert got[0].is_contiguous(memory_format=memory_format)
    assert got[1][0].is_contiguous(memory_format=memory_format)
    stock.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("settings", [{"affine": False}, {"momentum": None}, {"track_running_stats": False}])
def test_batch_norm_settings(device, settings):
    stock, ours = pair("batch", device, **settings)
    for training in (True, True, False):
        x = sample(device)
        assert_close(ours.train(training)(x), stock.train(training)(x), atol=1e-5, rtol=1e-5)
    assert_close(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize(
    "make",
    [
        lambda: GroupNorm(2, 4, activation="silu"),
        lambda: BatchNorm(4, activation="silu"),
        lambda: BatchNorm(4, activation="silu").eval(),
        lambda: Shift(2),
    ],
)
def test_gradcheck(device, make):
    module = make().to(device, torch.float64)
    names = dict(module.named_parameters())

    def function(x, *parameters):
        return torch.func.functional_call(module, dict(zip(names, parameters, strict=True)), x)

    parameters = [torch.randn_like(parameter).requires_grad_() for parameter in names.values()]
    inputs = (sample(device, dtype=torch.float64, shape=(2, 4, 2, 3)), *parameters)
    assert torch.autograd.gradcheck(function, inputs, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("kind", ["group", "batch"])
def test_a_dispatch_mode_changes_no_bit(device, kind):
    _, eager = pair(kind, device, "silu")
    dispatched = copy.deepcopy(eager)
    x, residual, dy = (sample(device) for _ in range(3))
    with FlopCounterMode(display=False):
        y = dispatched(x, residual)
    plain = eager(x, residual)
    assert_close(results(dispatched, y, (x, residual), dy), results(eager, plain, (x, residual), dy), atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["group", "batch"])
@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives_match_torch(device, kind, activation, training):
    stock, ours = (module.train(training) for module in pair(kind, device, activation))
    x, residual = sample(device), sample(device)

    def penalised(module, y):
        inputs = [x, residual, *module.parameters()]
        first = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    wanted = penalised(stock, MODULES[activation](stock(x) + residual))
    assert_close(penalised(ours, ours(x, residual)), wanted, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("after", [False, True])
def test_bias_modulation_and_a_late_residual(device, rows, after):
    stock, ours = pair("group", device, "silu")
    x, residual, dy, bias = sample(device), sample(device), sample(device), sample(device, shape=(rows, 16))
    embedding = sample(device, shape=(rows, 32))
    scale, shift = embedding.chunk(2, 1)
    y = ours(x, residual, input_bias=bias, scale=scale, shift=shift, residual_after_activation=after)
    z = stock(x + bias[..., None, None]) * (1 + scale[..., None, None]) + shift[..., None, None]
    wanted = nn.functional.silu(z) + residual if after else nn.functional.silu(z + residual)
    inputs = (x, residual, bias, embedding)
    got = results(ours, y, inputs, dy, retain_graph=True)
    assert_close(got, results(stock, wanted, inputs, dy), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("memory_format", FORMATS)
def test_a_residual_relu_saves_a_mask_that_survives_another_layout(device, memory_format):
    stock, ours = pair("batch", device, "relu")
    x, residual, dy = (sample(device, memory_format) for _ in range(3))
    saved = []
    swapped = lambda t: t.mT.contiguous().mT if t.dim() == 4 else t  # noqa: E731
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t.detach(), swapped):
        y = ours(x, residual)
    assert [t.data_ptr() for t in saved if t.numel() >= x.numel()] == [x.data_ptr()]
    wanted = results(stock, torch.relu(stock(x) + residual), (x, residual), dy)
    assert_close(results(ours, y, (x, residual), dy), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["group", "batch"])
def test_compiled_autograd(device, kind):
    """One graph must not serve another activation."""
    for activation in ("relu", "silu", "identity", "relu"):
        stock, ours = pair(kind, device, activation)
        x, residual, dy = (sample(device, torch.channels_last) for _ in range(3))
        y = ours(x, residual)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            got = results(ours, y, (x, residual), dy)
        wanted = results(stock, MODULES[activation](stock(x) + residual), (x, residual), dy)
        assert_close(got, wanted, atol=1e-4, rtol=1e-4)


def test_backward_refuses_a_changed_or_freed_input(device):
    norm, x = pair("batch", device, "relu")[1], sample(device) + 1
    total = norm(x).sum()
    total.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        total.backward()
    total = norm(x).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", ["group", "batch"])
def test_a_model_cast_to_another_type(device, dtype, kind):
    stock, ours = pair(kind, device, "silu")
    ours.to(dtype)
    stock.to(dtype).double()
    for training in (True, True, False):
        x, dy = sample(device, torch.channels_last, dtype), sample(device, dtype=dtype)
        got = results(ours.train(training), ours(x), [x], dy)
        wanted = results(stock.train(training), nn.functional.silu(stock(x.double())), [x], dy.double())
        tolerance = max(4 * torch.finfo(dtype).eps, 1e-10)
        assert got[0].dtype == dtype
        assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_dtype=False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_one_operator(device, kind):
    _, ours = pair(kind, device, "relu")
    assert outermost_operators(ours.eval(), sample(device)) == ["normshift::fused_norm"]


def test_options_reach_the_kernels(gpu, monkeypatch):
    monkeypatch.setattr(options, "batch_invariant", True)
    x = sample(gpu, torch.channels_last, torch.float16, (8, 320, 64, 64))
    assert torch.equal(functional.group_norm(x, 32), torch.cat([functional.group_norm(one, 32) for one in x.split(1)]))
    monkeypatch.setattr(options, "reserved_sms", -1)
    with pytest.raises(RuntimeError, match="reserved_sms"):
        functional.group_norm(x, 32)


@pytest.mark.parametrize(("groups", "frozen"), [(4, False), (0, False), (0, True)])
def test_fused_opcheck(device, groups, frozen):
    running = [None, None] if groups else [torch.zeros(16, device=device), torch.ones(16, device=device)]
    call = NormCall(sample(device, torch.channels_last), sample(device, shape=16), None, sample(device))
    call = call._replace(
        running_mean=running[0], running_var=running[1], groups=groups, frozen=frozen, momentum=0.1, activation="silu"
    )
    assert set(torch.library.opcheck(operator_for(call), (*call, True)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("shape", [(2, 26, 9), (2, 26, 5, 4), (1, 26, 3, 4, 5)])
def test_shift_without_a_kernel_is_the_same(gpu, pattern, shape):
    x = sample(gpu, shape=shape)
    assert torch.equal(Shift(4, 2, pattern)(x), shift_by_padding(x, pattern, 4, 2, 0))


def test_shift_opcheck(device):
    arguments = (sample(device), "shiftnet", 3, 1, 0, False)
    assert set(torch.library.opcheck(torch.ops.normshift.shift, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("memory_format", FORMATS)
def test_shift_is_a_depthwise_convolution(device, memory_format):
    x = sample(device, memory_format, torch.float64)
    taps = torch.eye(9, device=device, dtype=torch.float64)[[*range(9), *[4] * 7]].view(16, 1, 3, 3)
    y = Shift(3, 2)(x)
    assert_close(y, nn.functional.conv2d(x, taps, padding=2, dilation=2, groups=16))
    assert y.is_contiguous(memory_format=memory_format)


def network(device):
    layers = [nn.Conv2d(16, 16, 1), GroupNorm(4, 16, activation="silu"), Shift(), BatchNorm(16, activation="silu")]
    torch.manual_seed(1)
    layers[0].reset_parameters()
    return nn.Sequential(*layers).to(device)


def test_autocast(device):
    x, dy, exact, cast = sample(device), sample(device), network(device), network(device)
    with torch.autocast(device, torch.bfloat16):
        y = cast(x)
    assert y.dtype == torch.bfloat16
    assert_close(results(cast, y.float(), [x], dy)[:2], results(exact, exact(x), [x], dy)[:2], atol=0.5, rtol=0.05)


def test_compile(device):
    x, dy, eager, compiled = sample(device, torch.channels_last), sample(device), network(device), network(device)
    y = torch.compile(compiled, fullgraph=True)(x)
    assert_close(results(compiled, y, [x], dy), results(eager, eager(x), [x], dy), atol=1e-3, rtol=1e-3)


def test_cuda_graph(gpu):
    device = gpu
    eager = network(device)
    graphed = torch.cuda.make_graphed_callables(network(device), (sample(device),))
    x, dy = sample(device), sample(device)
    assert_close(results(graphed, graphed(x), [x], dy)[:2], results(eager, eager(x), [x], dy)[:2], atol=1e-3, rtol=1e-3)


def test_mistakes_are_named(gpu):
    device = gpu
    with pytest.raises(ValueError, match="gamma has 8 values but x has 16 channels"):
        GroupNorm(4, 8).to(device)(sample(device))
    with pytest.raises(RuntimeError, match=r"groups \(5\) must divide channels \(16\)"):
        GroupNorm(5, 10, affine=False)(sample(device))
    with pytest.raises(ValueError, match="activation"):
        GroupNorm(4, 16, activation="tanh")
