"""The graph rewrite finds joins, maps, caches and conversions, as models spell them."""

import pytest
import torch
from comparing import FORMATS, randomised, sample
from diffusers import AutoencoderKLCogVideoX, AutoencoderKLLTXVideo, AutoencoderKLMochi, AutoencoderKLWan
from diffusers.models.normalization import RMSNorm
from normshift_torch import fusion_report
from normshift_torch.compiler import rewrite
from normshift_torch.functional import shift
from rewriting import Layers, check, inputs_for
from torch.nn import functional as F
from torch.testing import assert_close


def rewritten(function, *inputs):
    """Without gradients. Returns the reports."""
    reports = []
    with torch.no_grad():
        ours = torch.compile(function, backend=lambda module, _: reports.extend(rewrite(module)) or module)(*inputs)
        stock = function(*inputs)
    assert_close(ours, stock, atol=2e-3, rtol=2e-3)
    return reports


def up_block(m, x, r, e):
    both = torch.cat([F.conv2d(x, m.conv.weight[:5], m.conv.bias[:5], padding=1), r[:, 5:]], 1)
    return F.silu(m.group(both)) * both


def mean_square(m, x, r, e):
    y = x * torch.rsqrt(x.float().square().mean(1, keepdim=True) + 1e-6).to(x.dtype)
    return F.silu(y * m.group.weight[:, None, None])


def repeats_its_ends(m, x, r, e):
    y = m.group(x)
    return torch.concatenate([y[:, :, :1, :].repeat((1, 1, 2, 1)), y, y.narrow(2, 5, 1)], dim=2)


def squeezes(m, x, r, e):
    y = F.silu(m.batch(x))
    return y.mean((2, 3), keepdim=True).sigmoid() * m.conv(y)


def in_chunks(m, x, r, e):
    frames = x.transpose(1, 2).flatten(0, 1)
    y = torch.cat([m.group(chunk) for chunk in frames.split(4, dim=0)], dim=0)
    return F.silu(y.unflatten(0, (3, -1)).transpose(1, 2))


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (up_block, ["silu concatenation convolution bias"]),
        (lambda m, x, r, e: F.instance_norm(torch.cat([x, r], -3)), ["concatenation"]),
        (lambda m, x, r, e: m.group(x + e + r), ["skip input_bias"]),
        (lambda m, x, r, e: F.silu(m.batch(x) * r + x), ["scale map shift map silu"]),
        (lambda m, x, r, e: m.group(x) * (1 + r), ["scale map"]),
        (lambda m, x, r, e: m.group(x) * e.detach(), ["scale map"]),
        (lambda m, x, r, e: m.group(x).relu().half().cos(), ["relu conversion"]),
        (mean_square, ["silu"]),
        (lambda m, x, r, e: x / (x**2).mean([1], True).add(0.1).sqrt() + r, ["residual"]),
        (lambda m, x, r, e: F.layer_norm(x.movedim(1, -1), (16,)).movedim(-1, 1) + r, ["residual"]),
        (lambda m, x, r, e: F.normalize(x, dim=1) * 3.0 * m.group.weight.view(16, 1, 1), [""]),
        (squeezes, ["silu second gradient"]),
        (lambda m, x, r, e: (y := m.group(x)).mean((2, 3), keepdim=True) * m.conv(y), ["plane mean second gradient"]),
        (repeats_its_ends, ["padding"]),
        (lambda m, x, r, e: shift(m.batch(x).relu()), ["relu shift of channels"]),
        (lambda m, x, r, e: shift(m.group(x), "four_way", 4), ["shift of channels"]),
        (in_chunks, ["silu"]),
    ],
)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_what_is_fused(device, body, fused, memory_format):
    assert check(body, device, memory_format) == fused


def repeats_a_middle_frame(m, x, r, e):
    y = m.group(x)
    return torch.cat([y[:, :, 1:2], y], 2)


def uses_its_edge_again(m, x, r, e):
    y = m.group(x)
    edge = y[:, :, :1]
    return torch.cat([edge, y], 2) * edge


def repeats_a_detached_frame(m, x, r, e):
    y = m.group(x)
    return torch.cat([y[:, :, :1].detach(), y], 2)


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (repeats_a_middle_frame, [""]),
        (uses_its_edge_again, [""]),
        (repeats_a_detached_frame, [""]),
        (lambda m, x, r, e: torch.cat([r, m.group(x)], 2), [""]),  # A cache has no gradient.
        (lambda m, x, r, e: F.group_norm(torch.cat([x, r, x], 1), 4), [""]),
        (lambda m, x, r, e: m.group(x) * m.conv(r), [""]),
        (lambda m, x, r, e: m.group(x) * e, [""]),
        (lambda m, x, r, e: shift(m.group(x) + r), ["residual"]),
        (lambda m, x, r, e: torch.cat([m.group(chunk) for chunk in x.split(2)[::-1]]), ["", ""]),
    ],
)
def test_what_must_not_be_fused(device, body, fused):
    assert check(body, device) == fused


@pytest.mark.parametrize("has_parameters", [False, True])
def test_the_rms_norm_of_diffusers(device, has_parameters):
    norm = randomised(RMSNorm(16, 1e-5, has_parameters, bias=True)).to(device)
    assert check(lambda m, x, r, e: norm(x.movedim(1, -1)).movedim(-1, 1) + r, device) == ["residual"]


@pytest.mark.parametrize(("limit", "fused"), [(448, ("conversion",)), (240, ())])
def test_fp8_is_taken_where_the_model_saturates_as_we_do(device, limit, fused):
    def quantised(x):
        return (F.group_norm(x, 4) * 300).clamp(-limit, limit).to(torch.float8_e4m3fn).float()

    x = torch.tensor([-3.0, 1, 1, 1], device=device).repeat(2, 4, 3)
    assert [report.fused for report in rewritten(quantised, x)] == [fused]


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("mode", ["constant", "replicate"])
def test_caches(device, frames, mode):
    def chunk(x, cache):
        y = F.silu(F.group_norm(x, 4))
        last = y[:, :, -2:].clone()
        if frames == 1:
            last = torch.cat([cache[:, :, -1].unsqueeze(2), last], 2)
        return F.pad(torch.cat([cache, y], 2), (1, 1, 1, 1, 1, 0), mode), last

    x, cache = (sample(device, torch.channels_last_3d, shape=(2, 16, count, 4, 6)) for count in (frames, 2))
    assert rewritten(chunk, x, cache)[0].fused == ("silu", "padding", "cache", "next cache")


@pytest.mark.parametrize("is_first", [False, True])
def test_a_next_cache_that_is_cut_from_the_convolutions_input(device, is_first):
    def chunk(x, cache):
        y = F.group_norm(x, 4)
        both = torch.cat([y[:, :, :1], y[:, :, :1], y] if is_first else [cache, y], 2)
        return both, both[:, :, -2:].clone()

    x, cache = (sample(device, torch.channels_last_3d, shape=(2, 16, count, 4, 6)) for count in (1, 2))
    assert rewritten(chunk, x, cache)[0].fused[-1] == "next cache"


def spade(m, x, small):
    z = F.interpolate(small, size=x.shape[2:])
    return m.group(x) * F.conv2d(z, m.conv.weight[..., :1, :1]) + F.conv2d(z, m.conv.weight[..., 1:2, 1:2], m.conv.bias)


def shuffled(x, order=(0, 1, 4, 2, 5, 3)):
    pixels = x.view(x.size(0), 16, 2, 2, x.size(2), x.size(3)).permute(*order).contiguous()
    return pixels.view(x.size(0), 16, 2 * x.size(2), -1)


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda m, x, small: m.group(x + F.interpolate(small, scale_factor=2.0)), ["skip upsampling"]),
        (lambda m, x, small: m.batch(x) + F.interpolate(small.double(), (6, 8)).float(), ["residual"]),
        (lambda m, x, small: m.batch(x) + F.interpolate(small, (6, 8), mode="nearest-exact"), ["residual upsampling"]),
        (lambda m, x, small: m.batch(x) + F.interpolate(small, scale_factor=2.2), ["residual"]),
        (lambda m, x, small: m.batch(x) + F.interpolate(small, (6, 8), mode="bilinear"), ["residual"]),
        (
            lambda m, x, small: F.pad(F.interpolate(m.conv(small), (6, 8)), (1, 1)),
            ["padding upsampling convolution bias"],
        ),
        (spade, ["scale map shift map upsampling upsampling"]),
        (lambda m, x, small: m.group(x + F.pixel_shuffle(small.repeat_interleave(4, 1), 2)), ["skip upsampling"]),
        (lambda m, x, small: m.group(x + shuffled(small.repeat_interleave(4, dim=1))), ["skip upsampling"]),
        (lambda m, x, small: m.batch(x) + shuffled(small.repeat(1, 4, 1, 1)), ["residual"]),
        (lambda m, x, small: m.batch(x) + shuffled(small.repeat_interleave(4, 1), (0, 1, 2, 4, 5, 3)), ["residual"]),
        (lambda m, x, small: m.batch(x) + shuffled(small[:, :8].repeat_interleave(8, 1)), ["residual"]),
    ],
)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_upsampling_by_repetition(device, body, fused, memory_format):
    model = randomised(Layers(None)).to(device).eval()
    x, small = (sample(device, memory_format, shape=(3, 16, *plane)) for plane in ((6, 8), (3, 4)))
    assert [" ".join(report.fused) for report in rewritten(body, model, x, small)] == fused


VAES = {
    "wan": (lambda: AutoencoderKLWan(base_dim=8, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[True]), 16),
    "ltx": (
        lambda: AutoencoderKLLTXVideo(
            block_out_channels=(16,) * 4,
            decoder_block_out_channels=(16,) * 4,
            latent_channels=8,
            decoder_layers_per_block=(1,) * 5,
        ),
        8,
    ),
    "mochi": (
        lambda: AutoencoderKLMochi(
            decoder_block_out_channels=(32,) * 4, encoder_block_out_channels=(32,) * 4, layers_per_block=(1,) * 5
        ),
        12,
    ),
    "cogvideox": (lambda: AutoencoderKLCogVideoX(block_out_channels=(32,) * 4, layers_per_block=1), 16),
}


@pytest.mark.parametrize("name", VAES)
def test_every_block_of_a_video_decoder_takes_its_padding(device, name):
    make, channels = VAES[name]
    vae = make().to(device).eval()
    reports = rewritten(lambda z: vae.decode(z).sample, sample(device, shape=(1, channels, 3, 2, 2)))
    in_blocks = [report for report in reports if "resnets" in report.module and "norm3" not in report.module]
    missed = [report for report in in_blocks if report.left or (name != "cogvideox" and "padding" not in report.fused)]
    assert in_blocks and not list(map(str, missed))


def test_only_our_back_end_follows_a_comparison_of_a_tensor_with_text(device):
    def step(x, cache):
        return x if cache == "Rep" else x + cache

    x = sample(device)
    for cache, wanted in (("Rep", x), (x, 2 * x)):
        assert_close(torch.compile(step, backend="normshift", fullgraph=True)(x, cache), wanted)
    torch._dynamo.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(step, backend="eager", fullgraph=True)(x, x)


def test_copies_that_are_left_are_reported(device):
    model = Layers(lambda m, x, r, e: (F.interpolate(m.group(x), scale_factor=2.0), F.pad(r, (1, 1)))).to(device)
    torch.compile(model, backend="normshift")(*inputs_for(device))
    assert [(copy.kind, copy.left[:7]) for copy in fusion_report().copies] == [
        ("interpolate", "no stag"),
        ("pad", "no norm"),
    ]
    assert "pad left as it was" in str(fusion_report())
