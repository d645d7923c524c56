"""The calls that are made ahead for a graph's kernels are those that the graph makes."""

from unittest import mock

import pytest
import torch
from normshift_torch import convert
from normshift_torch.compiler import preparing
from rewriting import Layers, inputs_for
from stand_in_kernels import cpu_kernels
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2, auto_functionalized_v2_dense
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is auto_functionalized_v2:  # The wrapper round a call that updates running statistics.
            with self:
                return auto_functionalized_v2_dense(*args, **kwargs)
        if operator.namespace == "normshift":
            placed = tree_map_only(torch.Tensor, lambda t: (t.shape, t.stride(), t.dtype, t.device), args)
            self.calls.add(repr((operator, placed)))
        return operator(*args, **(kwargs or {}))


@pytest.fixture
def prepared(monkeypatch):
    """The calls that are made ahead, as they would be on a GPU."""
    calls = set()

    def side_by_side(make_calls):
        with Recorder(calls):
            make_calls()

    monkeypatch.setattr(preparing._operators, "compile_side_by_side", side_by_side)
    monkeypatch.setattr(preparing, "has_started_cuda", lambda: True)
    return calls


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_call_of_a_training_step_is_prepared(prepared, dynamic):
    made = set()

    def recorded(*args, **kwargs):
        graph = compile_fx_inner(*args, **kwargs)
        run = graph.current_callable

        def run_recorded(inputs):
            with Recorder(made):
                return run(inputs)

        graph.current_callable = run_recorded
        return graph

    compile_fx_inner = preparing.compile_fx_inner
    model = Layers(lambda m, x, r, e: (m.batch(m.group(x + e).relu()) + r).relu())
    with (
        cpu_kernels(),
        torch._functorch.config.patch(enable_autograd_cache=False),
        mock.patch.object(preparing, "compile_fx_inner", recorded),
    ):
        inputs = inputs_for("cpu", torch.channels_last)
        torch.compile(model, backend="normshift", dynamic=dynamic)(*inputs).square().sum().backward()
    assert len(made) == 4
    assert prepared == made


@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_each_call_of_a_converted_training_step_is_prepared(prepared, in_checkpoint):
    made = set()

    def block(m, x, r, e):
        h = m.group(x + e).relu()
        return (m.batch(h * r) + h).relu()

    model = convert(Layers(block))
    with cpu_kernels():
        inputs = inputs_for("cpu", torch.channels_last)
        y = checkpoint(model, *inputs, use_reentrant=False) if in_checkpoint else model(*inputs)
        assert all(parameter.grad is None for parameter in model.parameters())
        loss = (y * y).sum()
        # Under a mode that it could see, the block would be recomputed without its graph.
        with Recorder(made), mock.patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0):
            loss.backward()
    assert sum("backward" in call for call in made) == 2
    assert made <= prepared
