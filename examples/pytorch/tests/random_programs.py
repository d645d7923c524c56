"""Draws small programs around norms, as source text, with whatever could make a rewrite of them go wrong."""

import random
from typing import NamedTuple

import torch
from normshift_torch.functional import shift
from normshift_torch.modules import FusedNorm
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

CHANNELS = 4


@torch.library.custom_op("fuzzing::raw_memory", mutates_args=())
def raw_memory(x: Tensor) -> Tensor:
    """Takes its input for contiguous, as many hand-written kernels do."""
    return x.as_strided((x.numel(),), (1,)).view(x.shape).clone()


raw_memory.register_fake(lambda x: x.new_empty(x.shape))
raw_memory.register_autograd(lambda _, dy: dy)


@torch.library.custom_op("fuzzing::checked_copy", mutates_args=())
def checked_copy(x: Tensor) -> Tensor:
    """Refuses what is not contiguous, in both directions, as other such kernels do."""
    assert x.is_contiguous()
    return x.clone()


checked_copy.register_fake(lambda x: x.new_empty(x.shape))
checked_copy.register_autograd(lambda _, dy: checked_copy(dy))


@torch.library.custom_op("fuzzing::halve_", mutates_args=("x",))
def halve_(x: Tensor) -> None:
    x.mul_(0.5)


class ReversesGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return F.silu(F.group_norm(x, 2)).view(x.shape[0], -1).view(x.shape) * 2

    @staticmethod
    def backward(ctx, dy):
        return -F.group_norm(dy, 1) - dy


def with_residual(norm, x, residual):
    return norm(x, residual=residual) if isinstance(norm, FusedNorm) else norm(x) + residual


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.group, self.layer = nn.GroupNorm(2, CHANNELS), nn.GroupNorm(1, CHANNELS, affine=False)
        self.batch, self.frozen = nn.BatchNorm2d(CHANNELS), nn.BatchNorm2d(CHANNELS).eval()
        self.instance = nn.InstanceNorm2d(CHANNELS, affine=True)
        self.conv, self.point = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.Conv2d(CHANNELS, CHANNELS, 1)
        self.block = nn.Sequential(nn.GroupNorm(2, CHANNELS), nn.SiLU(inplace=True))
        for parameter in self.parameters():
            nn.init.normal_(parameter, 0.5 if parameter.dim() == 1 else 0, 0.3)


# In these, {x} is the tensor in hand, {r} another of its shape, and {e} one of [N, C, 1, 1].
BEFORE = (
    "m.conv({x})",
    "m.conv({x})",
    "m.point({x})",
    "{x} + {r}",
    "m.point({r}) + {x}",
    "{x} + {x}",
    "{x} + {e}",
    "{x}.add_({e})",
    "{x}.add_({r})",
    "({x} + {r}) / 1.0",
    "{x}.contiguous()",
    "m.conv(checked_copy({x}))",
    "torch.cat([{x}[:, :1], {r}[:, 1:]], 1)",
    "torch.cat([F.conv2d({x}, m.point.weight[:3], m.point.bias[:3]), {r}[:, :1]], 1)",
    "{x} + {e}[:1] + {r}",
    "{x} + F.interpolate({r}[:, :, :2], {x}.shape[2:])",
    "F.interpolate(m.conv({x}[:, :, :2]), {x}.shape[2:])",
    "F.pixel_shuffle({x}.repeat_interleave(4, 1), 2)[:, :, ::2, 1::2]",
)
NORMS = (
    *["m.group({x})"] * 4,
    "m.layer({x})",
    "m.batch({x})",
    "m.batch({x})",
    "m.frozen({x})",
    "m.instance({x})",
    "m.block({x})",
    "with_residual(m.group, {x}, {r})",
    "with_residual(m.group, {x}, {x})",
    "F.group_norm({x}, 2, {e}[0].flatten())",
    "F.layer_norm({x}.permute(0, 2, 3, 1), (4,), m.group.weight).permute(0, 3, 1, 2)",
    "F.rms_norm({x}.permute(0, 2, 3, 1), (4,), eps=1e-3).permute(0, 3, 1, 2)",
    "F.normalize({x}, dim=1) * 2.0 * m.group.weight.view(4, 1, 1)",
    "m.group({x}.transpose(1, 2).flatten(0, 1)).unflatten(0, ({x}.shape[0], -1)).transpose(1, 2)",
    "torch.cat([m.group(part) for part in {x}.split(2)])",
    "{x} * torch.rsqrt({x}.float().square().mean(1, keepdim=True) + 1e-3).to({x}.dtype)",
    "{x} / ({x} * {x}).mean(1, True).add(0.1).sqrt() * m.group.weight.view(4, 1, 1)",
    "F.layer_norm({x}.movedim(1, -1), (4,)).movedim(-1, 1)",
)
MAPS = (
    "{x} * {r}",
    "{x}.mul_({r})",
    "{x} * (1 + {r}) + {r}",
    "{x} * {r}[:1, :, :1] + {r}[:, :1]",
    "{x} * m.point(F.interpolate({r}[:, :, :1], {x}.shape[2:]))",
)
SMOOTH = ("F.silu({x})", "F.silu({x}, inplace=True)", "F.gelu({x})", "F.mish({x})")
KINKED = ("{x}.relu()", "{x}.relu_()", "F.leaky_relu({x}, 0.2, True)", "F.hardswish({x})")
SUMS = ("{x} + {r}", "{r} + {x}", "{x}.add_({r})", "{r}.add_({x})", "{x} + {x}", "{x} + {e}")
AFTER = (
    "m.conv({x})",
    "m.conv({x})",
    "m.conv({x}) * m.point({x})",
    "m.conv({x}) * {x}.mean((2, 3), keepdim=True)",
    "{r} * {x}.mean((-1, -2), True)",
    "shift({x}, 'four_way', 4)",
    "F.pad(m.conv({x}) + {r}, (1, 0))[..., 1:]",
    "m.point(F.pad({x}, (0, 0, 0, 0)))",
    "F.conv2d(F.pad({x}, (1, 1, 1, 1)), m.conv.weight)",
    "F.pad({x}, (1, 0, 0, 1), 'replicate')[:, :, 1:, 1:]",
    "F.dropout({x}, 0.5, False)",
    "F.pad({x}, (0, 0, 0, 0), 'reflect') + F.pad({x}, (1, 0))[..., :-1]",
    "torch.cat([{x}[:, :, :1], {x}, {x}[:, :, -1:].repeat(1, 1, 2, 1)], 2)[:, :, 3:]",
    "{x}[:, :, -1:].clone() + F.pad(torch.cat([{r}[:, :, :1], {x}], 2), (0, 1, 1, 0))[:, :, :-2, 1:]",
    "torch.cat([{r}[:, :, :1], {x}], 2)[:, :, :-1] + {x}[:, :, -1:].clone()",
)
# Each has the shape of {x}.
STEPS = (
    "{x}.contiguous()",
    "{x}.contiguous(memory_format=torch.channels_last)",
    "{x}.to(memory_format=torch.channels_last)",
    "{x}.to({r}.dtype)",
    "{x}.clone()",
    "{x}.detach()",
    "{x}.data",
    "{x} / 1",
    "{x}[:]",
    "{x}.view_as({r})",
    "{x}.reshape(-1).view({x}.shape)",
    "{x}.flatten(2).transpose(1, 2).contiguous().transpose(1, 2).view({x}.shape)",
    "{x}.transpose(2, 3).contiguous().transpose(2, 3)",
    "{x}[:1].expand_as({x})",
    "{x}[:, [1, 0, 3, 2]]",
    "torch.cat({x}.chunk(2, 1)[::-1], 1)",
    "torch.zeros_like({x}).copy_({x})",
    "torch.empty_like({r}).copy_({x})",
    "F.interpolate(F.avg_pool2d({x}, 1), scale_factor=1.0)",
    "{x} * {x}.mean((2, 3), keepdim=True)",
    "{x} * m.batch.running_mean.view(4, 1, 1)",
    "{x} * ({x}.stride(1) == 1)",
    "raw_memory({x})",
    "raw_memory({x})",
    "checked_copy({x})",
    "checked_copy({x}.contiguous())",
    "torch.ops.aten.view({x}, [-1]).view({x}.shape)",
    "ReversesGradient.apply({x})",
    "checkpoint(lambda t: F.silu(m.group(m.conv(t))), {x}, use_reentrant=False)",
    "checkpoint(lambda t: F.silu(m.batch(t)), {x}, use_reentrant=False)",
    "checkpoint(lambda t: raw_memory(t).sin(), {x}, use_reentrant=False)",
    "torch.cond({e}.sum() > 0, lambda t: F.silu(m.group(t)), lambda t: t.cos(), ({x}.contiguous(),))",
)
# These may share the memory of {x}, and have any shape.
ALIASES = (
    "{x}",
    "{x}",
    "{x}.view(-1)",
    "{x}.reshape(-1)",
    "{x}.flatten(1)",
    "{x}.flatten(2)",
    "{x}.permute(0, 2, 3, 1).reshape(-1, 4)",
    "{x}.contiguous()",
    "{x}.contiguous(memory_format=torch.channels_last)",
    "{x}[:, :1]",
    "{x}.chunk(2, 1)[1]",
    "torch.split(tensor={x}, split_size_or_sections=1)[0]",
    "{x}.detach()",
    "{x}.as_strided((3,), (1,))",
)
WRITES = (
    "{a}.mul_(0.5)",
    "{a}.clamp_(min=0)",
    "{a}[..., :1] = 0",
    "{a} -= 1",
    "{a}.detach()[:1].zero_()",
    "{a}.data.add_(1)",
    "halve_({a}.detach())",
    "torch.mul({a}.detach(), 2, out={a}.detach())",
    "torch._foreach_add_([{a}], 1)",
)
OTHERS = (
    "torch._dynamo.graph_break()",
    "torch._dynamo.graph_break()",
    "torch._dynamo.graph_break()",
    "m.batch({x})",
    "m.frozen.running_var.mul_(2)",
    "m.conv.bias.data.add_(1)",
    "{x}.transpose_(2, 3).transpose_(2, 3)",
    # PyTorch 2.11 crashes on hooking a view that has not been used since a write.
    "({x} + 0).requires_grad and {x}.register_hook(lambda dy: 3 * dy)",
)
MODES = ("torch.no_grad()", "torch.no_grad()", "torch.enable_grad()")


class Program(NamedTuple):
    source: str  # Of `program(m, x, r, e)`, which returns a list of tensors.
    shape: tuple[int, ...]
    layouts: tuple[str, ...]  # Of the weights, x and r.
    needs_gradient: tuple[bool, ...]  # x, r, e and the parameters.
    grad_mode: bool
    has_autocast: bool
    is_converted: bool
    is_dynamic: bool

    def function(self):
        namespace = globals() | {"checkpoint": checkpoint, "shift": shift}
        exec(self.source, namespace)
        return namespace["program"]


class Writer:
    def __init__(self, draw, has_autocast):
        self.draw, self.has_autocast = draw, has_autocast
        self.lines, self.full, self.small, self.aliases = [], ["r", "x"], ["e"], []
        self.meddling = draw.choice((0.05, 0.2, 0.4))

    def recent(self, names):
        return names[-1 - min(int(self.draw.expovariate(0.6)), len(names) - 1)]

    def add(self, template, into=None, x=None, **more):
        """A statement, or with `into` an expression whose new name goes to that list."""
        text = template.format(
            x=x or self.recent(self.full), r=self.draw.choice(self.full), e=self.recent(self.small), **more
        )
        name = f"v{len(self.lines)}"
        if into is not None:
            text = f"{name} = {text}"
            into.append(name)
        if self.draw.random() < self.meddling / (1 if "contiguous" in text else 4):
            text = f"with {self.draw.choice(MODES)}: {text}"
        elif self.has_autocast and self.draw.random() < 0.1:
            text = f"with torch.autocast(x.device.type, enabled=False): {text}"
        self.lines.append(text)
        return name

    def meddle(self):
        while self.draw.random() < self.meddling:
            match self.draw.choice(("alias", "write", "write", "other", "step")):
                case "alias":
                    self.add(self.draw.choice(ALIASES), self.aliases)
                case "write":
                    names = self.draw.choice([each for each in (self.full, self.small, self.aliases) if each])
                    self.add(self.draw.choice(WRITES), a=self.recent(names))
                case "other":
                    self.add(self.draw.choice(OTHERS))
                case "step":
                    self.add(self.draw.choice(STEPS), self.full)

    def chain(self):
        """One norm, and what a model would have around it."""
        x = self.recent(self.full)

        def maybe(chance, templates, **more):
            nonlocal x
            if self.draw.random() < chance:
                x = self.add(self.draw.choice(templates), self.full, x, **more)
                self.meddle()

        for _ in range(2):
            maybe(0.55, BEFORE)
        maybe(1, NORMS)
        if self.draw.random() < 0.25:
            gain = self.add(self.draw.choice(("1 + {e}", "{e} + 1.0")), self.small)
            self.meddle()
            maybe(1, ("{x} * {g}", "{x}.mul_({g})", "torch.addcmul({e}, {x}, {g})", "{g} * {x} + {e}"), g=gain)
        maybe(0.15, MAPS)
        maybe(0.3, SUMS)
        maybe(0.6, SMOOTH if self.has_autocast else SMOOTH + KINKED)  # In 16 bits, rounding would flip the gates.
        maybe(0.15, SUMS)
        maybe(0.5, AFTER)
        maybe(0.3, STEPS)
        if self.draw.random() < 0.3:
            self.add(self.draw.choice(ALIASES), self.aliases, x)
            self.meddle()

    def source(self):
        for _ in range(self.draw.choice((1, 1, 2, 2, 3))):
            self.chain()
        others = [name for name in self.full[2:-1] + self.small[1:] if self.draw.random() < 0.12]
        others += [name for name in self.aliases if self.draw.random() < 0.6]
        lines = [*self.lines, f"return [{', '.join([self.full[-1], *others])}]"]
        return "def program(m, x, r, e):\n" + "".join(f"    {line}\n" for line in lines)


def draw_program(draw: random.Random) -> Program:
    """It may well fail in eager PyTorch too, as by writing to a leaf."""
    has_autocast = draw.random() < 0.12
    plane = (4, 3) if has_autocast else draw.choice(((4, 3), (4, 3), (3, 3), (2, 5), (1, 4), (1, 1)))
    return Program(
        source=Writer(draw, has_autocast).source(),
        shape=(draw.choice((1, 2, 3, 3)), CHANNELS, *plane),
        layouts=(draw.choice(("first", "last")), *draw.choices(("first", "last", "crop", "same"), (5, 5, 1, 1), k=2)),
        needs_gradient=tuple(draw.random() < chance for chance in (0.6, 0.5, 0.5, 0.85)),
        grad_mode=draw.random() < 0.75,
        has_autocast=has_autocast,
        is_converted=draw.random() < 0.2,
        is_dynamic=draw.random() < 0.1,
    )
