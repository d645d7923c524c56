import pytest
import torch
import torch.distributed as dist
from normshift_torch import SyncBatchNorm
from torch import nn
from torch.testing import assert_close


def check_one_process(rank, device, rendezvous):
    # Gloo lets both processes share one GPU, which NCCL does not.
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(0)
    stock, ours = nn.BatchNorm2d(8).to(device), SyncBatchNorm(8, activation="silu").to(device)
    for first_share in (2, 0):
        x, dy = (torch.randn(7, 8, 5, 4).to(device) for _ in range(2))
        own = slice(first_share) if rank == 0 else slice(first_share, None)
        whole, part = x.clone().requires_grad_(), x[own].clone().requires_grad_()
        whole_y, part_y = nn.functional.silu(stock(whole)), ours(part)
        wanted = torch.autograd.grad(whole_y, [whole, *stock.parameters()], dy)
        got = torch.autograd.grad(part_y, [part, *ours.parameters()], dy[own])
        for gradient in got[1:]:
            dist.all_reduce(gradient)
        assert_close((part_y, *got), (whole_y[own], wanted[0][own], *wanted[1:]), atol=1e-4, rtol=1e-4)
        assert_close(ours.state_dict(), stock.state_dict())
    dist.destroy_process_group()


def test_two_processes_match_one_with_the_whole_batch(device, tmp_path):
    if not dist.is_available():
        pytest.skip("this PyTorch has no torch.distributed")
    processes = torch.multiprocessing.spawn(check_one_process, (device, tmp_path / "rendezvous"), nprocs=2, join=False)
    while not processes.join():
        pass
    assert [process.exitcode for process in processes.processes] == [0, 0]
