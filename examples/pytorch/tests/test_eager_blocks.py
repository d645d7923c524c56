"""`convert` fuses a block for what its forward does, and runs as written whatever it cannot follow."""

import copy

import pytest
import torch
from comparing import FORMATS, assert_same_step, outermost_operators, randomised, sample
from diffusers import AutoencoderKL, AutoencoderKLHunyuanVideo
from normshift_torch import compiler, convert, fusion_report, options
from test_compiler_chains import VAES
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


class Block(nn.Module):
    def __init__(self, body=lambda m, x: x + m.conv(F.silu(m.norm(x)))):
        super().__init__()
        self.norm, self.conv, self.body = nn.GroupNorm(4, 16), nn.Conv2d(16, 16, 3, padding=1), body
        self.inner = nn.Sequential(nn.GroupNorm(2, 16), nn.SiLU())

    def forward(self, x):
        return self.body(self, x)


def pair(device, *body):
    stock = randomised(Block(*body)).to(device)
    return convert(copy.deepcopy(stock)), stock


def fused():
    return [" ".join(norm.fused) for norm in fusion_report()]


DECODERS = VAES | {
    "image": (
        lambda: AutoencoderKL(
            block_out_channels=(32, 32),
            up_block_types=["UpDecoderBlock2D"] * 2,
            down_block_types=["DownEncoderBlock2D"] * 2,
        ),
        4,
    ),
    "hunyuan": (lambda: AutoencoderKLHunyuanVideo(block_out_channels=(32,) * 4, layers_per_block=1), 16),
}


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_is_one_block_and_gives_the_stock_result(device, name):
    make, channels = DECODERS[name]
    vae = randomised(make()).to(device).eval()
    z = torch.randn(1, channels, *([] if name == "image" else [4 if name == "cogvideox" else 3]), 2, 3, device=device)
    with torch.no_grad():
        wanted, got = vae.decode(z).sample, convert(vae).decode(z).sample
    # After attention on the CPU, Dynamo traces other strides than torch gives.
    assert_close(got, wanted, atol=2e-3, rtol=2e-3, check_stride=device != "cpu")
    assert not fusion_report().blocks
    assert sum("convolution bias" in parts for parts in fused()) > len(fused()) / 2


@pytest.mark.parametrize("memory_format", FORMATS)
def test_one_graph_serves_every_size(device, memory_format):
    ours, stock = pair(device)
    for shape in ((2, 16, 6, 6), (3, 16, 8, 10), (5, 16, 3, 7)):
        x = sample(device, memory_format, shape=shape)
        assert_same_step(ours, stock, [x], tolerance=1e-3)
        assert not vars(x)
    assert fused() == ["silu"]


def test_work_with_no_norm_near_it_is_one_pass(device):
    ours, stock = pair(device, lambda m, x: F.pad((m.conv(x) + x).relu(), (1, 1, 2, 0), "replicate"))
    with torch.no_grad():
        x = sample(device, torch.channels_last)
        assert_close(ours(x), stock(x), atol=1e-3, rtol=1e-3, check_stride=True)
        work = outermost_operators(ours, x)
    assert not {"aten::add", "aten::pad"}.intersection(work) and fusion_report().passes


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_pixel_shuffle_that_is_spelled_out(device, is_returned, is_compiled):
    def body(m, x):
        split = m.inner(x).repeat(1, 4, 1, 1).view(x.shape[0], 16, 2, 2, *x.shape[2:])
        pixels = split.permute(0, 1, 4, 2, 5, 3).contiguous()
        y = pixels.view(x.shape[0], 16, 2 * pixels.size(2), -1)
        return y if is_returned else m.conv(y)

    (ours, stock), x = pair(device, body), sample(device)
    if is_compiled:
        ours = torch.compile(stock, backend="normshift")
    with torch.no_grad():
        assert_close(ours(x), stock(x), atol=2e-3, rtol=2e-3, check_stride=True)
    assert [copy.kind for copy in fusion_report().copies] == ["repeat"] + ["contiguous"] * is_returned


class Causal(nn.Module):
    """Replaces its first cache, keeps the second, and holds on to the third."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv3d(8, 8, (3, 1, 1)) for _ in range(3))

    def forward(self, x, caches):
        old, caches[0] = caches[0], x[:, :, -2:].clone()
        x = self.convs[0](torch.cat([old, x], 2))
        self.held, caches[2] = caches[2], "spent"
        return self.convs[2](torch.cat([self.held, self.convs[1](torch.cat([caches[1], x], 2))], 2))


@pytest.mark.parametrize("filling", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_shared", [False, True])
def test_an_old_cache_is_freed_once_it_has_been_read(device, filling, mode, is_shared, monkeypatch):
    stock = Causal().to(device)
    ours, (x, *first) = convert(copy.deepcopy(stock)), (sample(device, shape=(1, 8, 2, 3, 4)) for _ in range(4))
    with filling():
        wanted, got = list(first), [cache.clone() for cache in first]
    shared, memory, was_freed = got[:is_shared], StorageWeakRef(got[0].untyped_storage()), []

    def probe(module):
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(lambda: was_freed.append(memory.expired()))
        module.recompile()
        return module.forward

    monkeypatch.setattr(compiler, "prepared_at_first_call", probe)
    with mode():
        assert_close(ours(x, caches=got), stock(x, wanted), atol=2e-3, rtol=2e-3)
    assert_close([*got[:2], ours.held, *shared], [*wanted[:2], stock.held, *first[:is_shared]])
    assert got[2] == "spent" and was_freed == [not is_shared] and not fusion_report().blocks


def test_a_hook_is_called_for_as_long_as_it_is_there(device):
    (ours, stock), x, seen = pair(device), sample(device), []
    ours(x)
    handle = ours.norm.register_forward_hook(lambda _, __, y: seen.append(float(y.detach().min())))
    for _ in range(2):
        assert_same_step(ours, stock, [x], tolerance=1e-3)
    assert len(seen) == 2 and seen[0] < -1
    handle.remove()
    ours(x)
    assert len(seen) == 2 and "aten::silu" not in outermost_operators(ours, x)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m.norm, "eps", 0.5),
        lambda m: setattr(m, "norm", nn.Tanh()),
        lambda m: setattr(m.conv, "forward", torch.cos),
        lambda m: setattr(m.conv, "_conv_forward", lambda x, *_: x.cos()),
        lambda m: setattr(m.conv, "padding_mode", "circular"),
        lambda m: setattr(m.conv, "bias", None),
        lambda m: m.conv.register_full_backward_hook(lambda _, dx, __: (3 * dx[0],)),
        lambda m: m.norm.register_forward_pre_hook(lambda _, inputs: inputs[0].sin()),
        lambda m: nn.utils.parametrizations.weight_norm(m.conv).parametrizations.weight.original0.data.mul_(2),
    ],
)
def test_a_change_after_the_first_call_is_noticed(device, change):
    ours, stock = pair(device)
    ours(sample(device))
    change(ours), change(stock)
    assert_same_step(ours, stock, [sample(device)], tolerance=1e-3)


@pytest.mark.parametrize("patched", [nn.SiLU, nn.GroupNorm, nn.Conv2d, nn.Sequential, Block])
def test_a_class_that_is_patched_after_the_first_call(device, patched, monkeypatch):
    ours, stock = pair(device, lambda m, x: m.conv(m.inner(x)))
    ours(sample(device))
    original = patched.forward
    monkeypatch.setattr(patched, "forward", lambda module, x: original(module, x) + x)
    assert_same_step(ours, stock, [sample(device)], tolerance=1e-3)


def test_what_cannot_be_followed_runs_once_and_is_reported(device, capsys):
    ours, stock = pair(device, lambda m, x: print("here") or m.inner(x) * (x.sum() > 0).tolist())
    x = sample(device)
    assert_close(ours(x), stock(x), atol=1e-4, rtol=1e-4)
    assert capsys.readouterr().out == "here\n" * 2
    assert [block.module for block in fusion_report().blocks] == ["Block"] and fused() == ["silu"]


def test_a_call_at_fault_raises_torchs_error_and_costs_later_calls_nothing(device):
    ours, _ = pair(device, lambda m, x: m.inner(m.conv(x)))
    with pytest.raises(RuntimeError, match="to have 16 channels"):
        ours(sample(device, shape=(2, 8, 4, 4)))
    ours(sample(device))
    assert not fusion_report().blocks


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_still_recomputes(device, is_reentrant):
    ours, stock = pair(device, lambda m, x: checkpoint(m.inner, m.conv(x), use_reentrant=is_reentrant))
    x = sample(device)
    for model in (ours, stock):
        model(x).square().sum().backward()
    assert_close(ours.conv.weight.grad, stock.conv.weight.grad, atol=1e-2, rtol=1e-3)
    assert fusion_report().blocks and fused()[0] == "silu"


def test_random_numbers_are_those_of_stock(device):
    results, x = [], sample(device)
    for model in pair(device, lambda m, x: F.dropout(m.conv(m.inner(x)), 0.5) + torch.rand_like(x)):
        torch.manual_seed(1)
        results.append(model(x))
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_mode_sees_the_models_own_operators(device):
    counts = []
    for model in pair(device):
        with FlopCounterMode(display=False) as counter:
            model(sample(device))
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0 and not fusion_report()


def test_it_can_be_switched_off(device, monkeypatch):
    monkeypatch.setattr(options, "fuses_blocks", False)
    assert_same_step(*pair(device), [sample(device)], tolerance=1e-3)
    assert not fusion_report()


def test_a_cuda_graph_of_a_converted_block(gpu):
    (ours, stock), x, graph = pair(gpu), sample(gpu).detach(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        ours(x)
        with torch.cuda.graph(graph):
            y = ours(x)
        x.normal_()
        graph.replay()
        assert_close(y, stock(x), atol=1e-3, rtol=1e-3)
