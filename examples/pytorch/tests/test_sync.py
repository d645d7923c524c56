import pytest
import torch
import torch.distributed as dist
from comparing import MODULES
from normshift_torch import SyncBatchNorm, options
from torch import nn
from torch.testing import assert_close


def check_one_process(rank, device, rendezvous):
    # Gloo lets both processes share one GPU, which NCCL does not.
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(0)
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
