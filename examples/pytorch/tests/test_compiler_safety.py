"""Small programs in which a careless rewrite would show, through the real Inductor. test_fuzzing.py draws many more."""

import pytest
import torch
from normshift_torch import convert, fusion_report
from random_programs import checked_copy, raw_memory
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

Z = torch.tensor([-1.3416, -0.4472, 0.4472, 1.3416])


@pytest.fixture
def parts(device):
    """x, a group norm, and a convolution that changes nothing."""
    conv = nn.Conv2d(2, 2, 3, padding=1, device=device)
    nn.init.dirac_(conv.weight)
    nn.init.zeros_(conv.bias)
    yield torch.arange(4.0, device=device).view(1, 2, 1, 2), nn.GroupNorm(1, 2, device=device), conv
    assert [report.left for report in fusion_report()] == [None]


def compiled(function):
    return torch.compile(function, backend="normshift")


def assert_values(got, wanted):
    assert_close(got.detach().flatten().cpu(), wanted, atol=1e-3, rtol=0)


def test_an_operator_that_trusts_the_layout(parts):
    x, norm, conv = parts
    assert_values(compiled(lambda x: raw_memory(conv(norm(x))))(x), Z)


def test_an_operator_that_trusts_the_layout_of_its_gradient(parts):
    x, norm, conv = parts
    loss = compiled(lambda x: (conv(checked_copy(norm(x))) * x).sum())(x)
    loss.backward()
    assert_values(norm.bias.grad, torch.tensor([1.0, 5.0]))


def test_gradients_that_leave_the_graph_keep_their_strides(parts):
    x, norm, conv = parts
    inputs = (x.requires_grad_(), conv.weight)
    gradients = torch.autograd.grad(compiled(lambda x: norm(conv(x)).sin().sum())(x), inputs)
    assert all(gradient.is_contiguous() for gradient in gradients)


def test_a_residual_that_the_norm_updates(parts):
    x = parts[0]

    def program(x, residual):
        return nn.functional.batch_norm(x, residual[0, :, 0, 0], x.new_ones(2), training=True, momentum=1.0) + residual

    assert_values(compiled(program)(x, torch.zeros_like(x)), torch.tensor([-0.5, 1, 1.5, 1]))


@pytest.mark.parametrize(("view", "kept"), [(lambda y: y.view(-1), [0, 0, 0, 0]), (lambda y: y[:, :1], [0, 0, 1, 1])])
@torch.no_grad()
def test_a_view_that_is_written_after_a_break(parts, view, kept):
    x, norm, conv = parts

    def program(x):
        y = conv(norm(x))
        part = view(y)
        torch._dynamo.graph_break()
        part.zero_()
        return y

    assert_values(compiled(program)(x), Z * torch.tensor(kept))


def test_a_write_inside_a_match(parts):
    x, norm, _ = parts

    def program(x, scale):
        gain = 1 + scale
        gain.clamp_(min=0)
        return norm(x) * gain

    assert_values(compiled(program)(x, x.new_full((1, 2, 1, 1), -3)), 0 * Z)


def test_one_tensor_in_two_roles(parts):
    x, norm, conv = parts
    nn.init.constant_(conv.bias, 10)
    convert(norm)
    assert_values(compiled(lambda x: norm(h := conv(x), residual=h))(x), Z + torch.arange(4) + 10)


@torch.no_grad()
def test_a_copy_that_the_caller_writes(parts):
    x, norm, _ = parts

    def program(x):
        copy = x.contiguous()
        return norm(copy), copy[:, 1:]

    x = x.contiguous(memory_format=torch.channels_last)
    y, part = compiled(program)(x)
    part.zero_()
    assert_values(y, Z)
    assert_values(x, torch.arange(4.0))


def test_a_copy_made_without_gradients(parts):
    x, norm, _ = parts

    def program(x):
        with torch.no_grad():
            copy = x.contiguous()
        return norm(copy)

    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    compiled(program)(x).square().sum().backward()
    assert x.grad is None and norm.weight.grad is not None


@pytest.mark.parametrize(("layout", "is_cut"), [(torch.contiguous_format, False), (torch.channels_last, True)])
def test_whether_a_change_of_layout_cuts_the_gradient_off(parts, layout, is_cut):
    x, norm, conv = parts

    def program(x):
        y = conv(norm(x))
        with torch.no_grad():
            same_or_copy = y.contiguous(memory_format=layout)
        return same_or_copy + x

    compiled(program)(x.requires_grad_()).sum().backward()
    assert (conv.bias.grad is None) == is_cut


def test_views_that_leave_the_graph_keep_their_strides(device):
    norm, conv = nn.GroupNorm(1, 4, device=device), nn.Conv2d(4, 4, 3, padding=1, device=device)
    x = torch.randn(2, 4, 1, 2, device=device)
    program = lambda x: conv(norm(x)).chunk(2, 1)  # noqa: E731
    assert_close(*([half.view(2, -1) for half in form(x)] for form in (compiled(program), program)), atol=1e-3, rtol=0)


@torch.no_grad()
def test_branches_on_a_tensor_that_would_become_channels_last(device):
    norm, conv = nn.GroupNorm(2, 4, device=device), nn.Conv2d(4, 4, 3, padding=1, device=device)
    x = torch.randn(3, 4, 4, 3, device=device)

    def program(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (conv(norm(x)),))

    with torch._inductor.config.patch(layout_optimization=False):  # With it, stock Inductor can fail too.
        assert_close(compiled(program)(x), program(x), atol=1e-3, rtol=0)
    assert [report.left for report in fusion_report()] == ["torch.cond takes a tensor that the graph makes"]


def test_a_norm_that_takes_no_part_in_the_loss_gets_no_gradient(parts):
    x, norm, conv = parts

    def program(x):
        total = conv(x) + x
        return norm(total).detach(), total.sin()

    compiled(program)(x)[1].sum().backward()
    assert fusion_report()[0].fused == ("skip", "convolution bias")
    assert norm.weight.grad is None and conv.bias.grad is not None


def test_a_checkpointed_batch_norm_takes_its_batch_once(device):
    """As under stock torch.compile. Eager takes it again in backward, so the fuzzer cannot tell."""
    norm, x = nn.BatchNorm1d(1, device=device), torch.tensor([[1.0], [3.0]], device=device, requires_grad=True)
    compiled(lambda x: checkpoint(norm, x, use_reentrant=False).sin())(x).sum().backward()
    assert [report.left for report in fusion_report()] == [None]
    assert_values(norm.running_mean, torch.tensor([0.2]))
    assert norm.num_batches_tracked == 1
