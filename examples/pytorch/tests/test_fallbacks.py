"""What has no kernel of ours gives torch's result."""

import copy
import io
from functools import partial

import pytest
import torch
import torch.distributed as dist
from comparing import assert_same_step, randomised, sample, step
from normshift_torch import BatchNorm, GroupNorm, Shift, convert
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

NORMS = {
    "group": lambda: nn.GroupNorm(4, 16),
    "batch": lambda: nn.BatchNorm2d(16, track_running_stats=False),
    "frozen": lambda: nn.BatchNorm2d(16).eval(),
    "instance": lambda: nn.InstanceNorm2d(16, affine=True),
}


@pytest.fixture(params=NORMS)
def stock(request):
    return randomised(nn.Sequential(NORMS[request.param](), nn.SiLU()))


def converted(stock, device):
    return convert(copy.deepcopy(stock.to(device)))


def test_the_cpu(stock):
    assert_same_step(converted(stock, "cpu"), stock, [sample("cpu")], tolerance=0)


def test_a_forward_derivative(device):
    x, tangent = (torch.tensor([row], device=device) for row in ([1.0, 2, 4], [1.0, 0, 0]))
    _, derivative = torch.func.jvp(GroupNorm(1, 3).to(device), (x,), (tangent,))
    assert_close(derivative.cpu(), torch.tensor([[0.2291, -0.3436, 0.1145]]), atol=1e-4, rtol=0)
    x = sample(device)
    assert_close(torch.func.jvp(Shift(), (x,), (x,))[1], Shift()(x))


def torchscript(name):
    return getattr(torch.jit, name, None) or pytest.skip("this PyTorch has no TorchScript")


def dual(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent


@pytest.mark.parametrize(
    "transform",
    [
        dual,
        lambda model, x: torch.func.jvp(model, (x,), (x.cos(),)),
        lambda model, x: torch.func.grad(lambda x: model(x).sin().sum())(x),
        lambda model, x: torch.func.vmap(model)(torch.stack((x, x.cos()))),
        lambda model, x: torch.func.hessian(lambda x: model(x).sum())(x),
        lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
        lambda model, x: torch.autograd.functional.hvp(lambda x: model(x).sum(), x, x.cos()),
        lambda model, x: torch.func.vmap(partial(torch.autograd.grad, model(x), x))(torch.stack((x, -x))),
        lambda model, x: torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False),
        lambda model, x: torchscript("trace")(model, x)(x + 1),
        lambda model, x: torchscript("script")(model)(x),
        lambda model, x: torch.fx.symbolic_trace(model)(x),
        lambda model, x: torch.export.export(model, (x,)).module()(x + 1),
        lambda model, x: copy.deepcopy(model).to("meta")(x.to("meta")).shape,
        lambda model, x: model(x.detach()._neg_view()),
        lambda model, x: model(x.detach().as_subclass(type("Marked", (torch.Tensor,), {}))).as_subclass(torch.Tensor),
        lambda model, x: model(x[:1].expand(2, -1, -1, -1)),
        lambda model, x: model(x[:, :, ::2, 1:]),
        lambda model, x: model(x[:0]).shape if not isinstance(model[0], nn.InstanceNorm2d) else 0,
    ],
)
def test_transforms_and_odd_tensors(device, stock, transform):
    ours, x = converted(stock, device), sample(device, shape=(2, 16, 2, 3))
    assert_close(transform(ours, x), transform(stock, x), atol=2e-4, rtol=2e-4)


def test_a_negated_or_strided_parameter(device, stock):
    ours = converted(stock, device)
    for model in (stock, ours):
        norm = model[0]
        norm.weight = nn.Parameter(norm.weight.detach()._neg_view())
        norm.bias = nn.Parameter(norm.bias.detach().repeat_interleave(2)[::2])
    assert_same_step(ours, stock, [sample(device)])


def test_rank_6(device):
    stock = randomised(nn.GroupNorm(2, 4))
    assert_same_step(converted(stock, device), stock, [sample(device, shape=(2, 4, 2, 3, 2, 2))])


def test_a_distributed_tensor_is_never_taken_for_plain_memory(device, tmp_path):
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        stock = randomised(nn.GroupNorm(4, 16)).to(device)
        ours, x, mesh = converted(stock, device), sample(device), init_device_mesh(device, (1,))

        def outcome(model):
            model.weight = nn.Parameter(DTensor.from_local(model.weight.detach(), mesh, [Replicate()]))
            try:
                return model(x).full_tensor().tolist()
            except (RuntimeError, AssertionError, NotImplementedError) as error:
                return type(error)

        assert outcome(ours) == outcome(stock)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("x_type", "weight_type", "residual_type"),
    [
        (torch.float16, torch.bfloat16, torch.float16),
        (torch.float32, torch.float16, torch.float32),
        (torch.bfloat16, torch.float32, torch.float32),
    ],
)
@pytest.mark.parametrize(
    "make", [lambda: GroupNorm(4, 16, activation="silu"), lambda: BatchNorm(16, activation="silu")]
)
def test_mixed_types_under_autocast(device, make, x_type, weight_type, residual_type):
    ours = randomised(make()).to(device, weight_type)
    exact = copy.deepcopy(ours).double()
    x, residual = sample(device, dtype=x_type), sample(device, dtype=residual_type)
    with torch.autocast(device, torch.bfloat16):
        got = step(ours, [x, residual])
    assert got[0].dtype == torch.promote_types(x_type, residual_type)
    wanted = step(exact, [x, residual], lambda x, residual: exact(x.double(), residual.double()))
    assert_close(got, wanted, atol=0.1, rtol=0.03, check_dtype=False)


def test_a_residual_that_broadcasts(device):
    ours, x, residual = GroupNorm(4, 16, activation="relu").to(device), sample(device), sample(device, shape=(16, 1, 1))
    assert_close(ours(x, residual), torch.relu(nn.functional.group_norm(x, 4) + residual))


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(device, stock, dynamo):
    runtime = pytest.importorskip("onnxruntime")
    ours, x, file = converted(stock, device).eval(), sample(device).detach(), io.BytesIO()
    program = torch.onnx.export(ours, (x,), None if dynamo else file, dynamo=dynamo, input_names=["x"])
    session = runtime.InferenceSession(program.model_proto.SerializeToString() if dynamo else file.getvalue())
    (y,) = session.run(None, {"x": x.cpu().numpy()})
    assert_close(torch.from_numpy(y), stock.eval()(x).cpu(), atol=1e-4, rtol=1e-4)
