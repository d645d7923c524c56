import copy

import pytest
import torch
from normshift_torch import BatchNorm, GroupNorm, Shift
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

FORMATS = [torch.contiguous_format, torch.channels_last]
FUNCTIONS = {"identity": lambda z: z, "relu": torch.relu, "silu": nn.functional.silu}


def pair(kind, device, activation="identity", **settings):
    if kind == "group":
        stock, ours = nn.GroupNorm(4, 16, **settings), GroupNorm(4, 16, activation=activation, **settings)
    else:
        stock, ours = nn.BatchNorm2d(16, **settings), BatchNorm(16, activation=activation, **settings)
    for parameter in stock.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(stock.state_dict())
    return stock.to(device), ours.to(device)


def sample(device, memory_format=torch.contiguous_format, dtype=torch.float32, shape=(3, 16, 6, 8)):
    return torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=memory_format).requires_grad_()


def results(module, y, inputs, dy):
    return y, torch.autograd.grad(y, [*inputs, *module.parameters()], dy), module.state_dict()


@pytest.mark.parametrize("kind", ["group", "batch"])
@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("training", [True, False])
def test_norms_match_torch_and_keep_the_format(device, kind, activation, memory_format, training):
    stock, ours = (module.train(training) for module in pair(kind, device, activation))
    x, residual, dy = sample(device, memory_format), sample(device, memory_format), sample(device)
    got = results(ours, ours(x, residual), (x, residual), dy)
    assert_close(
        got, results(stock, FUNCTIONS[activation](stock(x) + residual), (x, residual), dy), atol=1e-4, rtol=1e-4
    )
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
    assert torch.autograd.gradcheck(function, (sample(device, dtype=torch.float64, shape=(2, 4, 2, 3)), *parameters))


@pytest.mark.parametrize(("groups", "frozen"), [(4, False), (0, False), (0, True)])
def test_norm_opcheck(device, groups, frozen):
    x, weight, bias = sample(device, torch.channels_last), sample(device, shape=16), sample(device, shape=16)
    running = [None, None] if groups else [torch.zeros(16, device=device), torch.ones(16, device=device)]
    arguments = (x, weight, bias, None, *running, groups, frozen, 0.1, 1e-5, "silu")
    assert set(torch.library.opcheck(torch.ops.normshift.norm, arguments).values()) == {"SUCCESS"}
    y, mean, rstd, _ = torch.ops.normshift.norm(*arguments)
    arguments = (*(t.detach() for t in (y, x, weight, bias)), None, mean, rstd, groups, frozen, "silu")
    assert set(torch.library.opcheck(torch.ops.normshift.norm_backward, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("kind", ["group", "batch"])
def test_the_operator_gives_the_same_bits_as_the_eager_shortcut(device, kind):
    _, eager = pair(kind, device, "silu")
    dispatched = copy.deepcopy(eager)
    x, residual, dy = (sample(device) for _ in range(3))
    with FlopCounterMode(display=False):  # Any dispatch mode rules the shortcut out.
        y = dispatched(x, residual)
    shortcut = eager(x, residual)
    assert type(y.grad_fn) is not type(shortcut.grad_fn)
    assert_close(results(dispatched, y, (x, residual), dy), results(eager, shortcut, (x, residual), dy), atol=0, rtol=0)


def test_a_second_derivative_is_refused(device):
    x = sample(device)
    (dx,) = torch.autograd.grad(GroupNorm(4, 16).to(device)(x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        dx.sum().backward()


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


def test_cuda_graph(device):
    eager = network(device)
    graphed = torch.cuda.make_graphed_callables(network(device), (sample(device),))
    x, dy = sample(device), sample(device)
    assert_close(results(graphed, graphed(x), [x], dy)[:2], results(eager, eager(x), [x], dy)[:2], atol=1e-3, rtol=1e-3)


def test_mistakes_are_named(device):
    with pytest.raises(ValueError, match="gamma has 8 values but x has 16 channels"):
        GroupNorm(4, 8).to(device)(sample(device))
    with pytest.raises(RuntimeError, match=r"groups \(5\) must divide channels \(16\)"):
        GroupNorm(5, 10, affine=False)(sample(device))
    with pytest.raises(ValueError, match="activation"):
        GroupNorm(4, 16, activation="tanh")
