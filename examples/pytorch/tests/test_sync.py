import copy
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from comparing import MODULES
from normshift_torch import GroupNorm, SyncBatchNorm, convert, fusion_report, options
from normshift_torch.operators import NormCall, synchronised_norm
from stand_in_kernels import cpu_kernels
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close


def check_one_process(rank, device, rendezvous):
    # Gloo lets both processes share one GPU, which NCCL does not.
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    for activation, first_share, order in (
        ("silu", 2, 1),
        ("silu", 0, 1),
        ("relu", 3, 1),
        ("relu", 3, 2),
        ("silu", 3, 2),
    ):
        stock, ours = nn.BatchNorm2d(8).to(device), SyncBatchNorm(8, activation=activation).to(device)
        whole = [torch.randn(7, 8, 5, 4).to(device).requires_grad_() for _ in range(2)]
        own = slice(first_share) if rank == 0 else slice(first_share, None)
        part = [tensor.detach()[own].requires_grad_() for tensor in whole]

        def gradients(module, y, inputs, order=order):
            loss = y.sin().sum()
            if order == 2:
                loss = loss + torch.autograd.grad(loss, inputs[0], create_graph=True)[0].square().sum()
            return y, *torch.autograd.grad(loss, [*inputs, *module.parameters()])

        wanted = gradients(stock, MODULES[activation](stock(whole[0]) + whole[1]), whole)
        got = gradients(ours, ours(*part), part)
        for gradient in got[3:]:
            dist.all_reduce(gradient)
        assert_close(got, (*(tensor[own] for tensor in wanted[:3]), *wanted[3:]), atol=2e-4, rtol=1e-4)
        assert_close(ours.state_dict(), stock.state_dict())
    check_strips(rank, device)
    check_compiled(rank, device)
    check_training(rank, device)
    dist.destroy_process_group()


def check_strips(rank, device):
    """Each process has some rows of every image."""
    stock, ours = (
        nn.GroupNorm(2, 8).to(device),
        GroupNorm(2, 8, activation="silu", process_group=dist.group.WORLD).to(device),
    )
    whole = [torch.randn(3, 8, 7, 4).to(device).requires_grad_() for _ in range(3)]
    rows = [torch.randn(3, 8).to(device).requires_grad_() for _ in range(2)]
    own = (..., slice(2) if rank == 0 else slice(2, None), slice(None))
    part = [tensor.detach()[own].requires_grad_() for tensor in whole]
    for has_skip in (False, True):
        total = whole[0] + has_skip * whole[1] + rows[0][..., None, None]
        exact = nn.functional.silu(stock(total) * (1 + rows[1][..., None, None]) + whole[2])
        fused = {"skip": part[1] if has_skip else None, "input_bias": rows[0], "scale": rows[1], "residual": part[2]}
        with torch.no_grad():
            results = ours(part[0], return_sum=True, pad=(1, 0), **fused)
        assert_close(results, (nn.functional.pad(exact[own], (1, 0)), total[own]), atol=2e-4, rtol=1e-4)
        wanted = torch.autograd.grad(exact.sin().sum(), [*whole[::2], *rows, *stock.parameters()])
        got = torch.autograd.grad(ours(part[0], **fused).sin().sum(), [*part[::2], *rows, *ours.parameters()])
        for gradient in got[2:]:
            dist.all_reduce(gradient)
        assert_close(got, (*(tensor[own] for tensor in wanted[:2]), *wanted[2:]), atol=5e-4, rtol=1e-4)


def network(norm):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), norm(8), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU())


def check_compiled(rank, device):
    stock, ours = network(nn.BatchNorm2d).to(device), network(SyncBatchNorm).to(device)
    x = torch.randn(4, 3, 6, 6).to(device)
    y = torch.compile(ours, backend="normshift", fullgraph=True)(x.chunk(2)[rank])
    wanted = stock(x)
    y.sin().sum().backward(), wanted.sin().sum().backward()
    dist.all_reduce(ours[0].weight.grad)
    assert_close((y, ours[0].weight.grad), (wanted.chunk(2)[rank], stock[0].weight.grad), atol=2e-3, rtol=1e-3)
    assert_close(ours.state_dict(), stock.state_dict(), atol=1e-4, rtol=1e-3)


def losses(model, x):
    optimiser, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(5):
        optimiser.zero_grad()
        history.append((model(x) - 1).square().mean())
        history[-1].backward()
        optimiser.step()
    return torch.stack(history).detach()


def sharded(model):
    mesh = init_device_mesh(next(model.parameters()).device.type, (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def check_training(rank, device):
    """Gloo shards only tensors on the CPU."""
    x = torch.randn(2, 4, 3, 6, 6)[rank].to(device)
    for wrap in [DistributedDataParallel] + [sharded] * (device == "cpu" or dist.get_backend() == "nccl"):
        stock = nn.Sequential(network(nn.BatchNorm2d), nn.Conv2d(8, 2, 1)).to(device)
        ours = convert(copy.deepcopy(stock))
        fusion_report(clear=True)
        with cpu_kernels() if device == "cpu" else nullcontext():
            assert_close(losses(wrap(ours), x), losses(wrap(stock), x), atol=1e-4, rtol=1e-3)
        assert any(norm.fused for norm in fusion_report())


def test_a_converted_model_trains_under_nccl(gpu, tmp_path):
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        check_training(0, gpu)
        x = torch.randn(2, 8, 5, device=gpu, requires_grad=True)
        call = NormCall(x, groups=2, process_group=dist.group.WORLD.group_name, place_in_group=[0, 1])
        results = [
            (y, *torch.autograd.grad(y.sin().sum(), x)) for y in (synchronised_norm(*call)[0], torch.group_norm(x, 2))
        ]
        assert_close(*results, atol=1e-4, rtol=1e-4)
    finally:
        dist.destroy_process_group()


def test_two_processes_match_one_with_the_whole_batch(any_device, tmp_path):
    arguments = (any_device, tmp_path / "rendezvous")
    processes = torch.multiprocessing.spawn(check_one_process, arguments, nprocs=2, join=False)
    while not processes.join():
        pass
    assert [process.exitcode for process in processes.processes] == [0, 0]


@pytest.fixture
def group_of_one(tmp_path):
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_a_second_derivative_in_a_group_of_one(device, group_of_one):
    x = torch.tensor([[1.0], [2], [4]], device=device, requires_grad=True)
    total = SyncBatchNorm(1).to(device)(x).sin().sum()
    (total + torch.autograd.grad(total, x, create_graph=True)[0].square().sum()).backward()
    assert_close(x.grad.flatten().cpu(), torch.tensor([-0.245, 0.5, -0.255]), atol=1e-3, rtol=0)


def test_a_process_group_leaves_the_grid_schedule_on(group_of_one):
    assert options.as_arguments()[0]
