import pytest
import torch
from normshift_torch import fusion_report
from normshift_torch.compiler import pointwise
from stand_in_kernels import cpu_kernels


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setattr(pointwise, "LEAST_ELEMENTS", 0)
    torch.manual_seed(0)
    torch.compiler.reset()
    fusion_report(clear=True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture(params=["cuda", "stand_in"])
def device(request):
    """Where calls take our operators: a GPU, or the CPU with stand-ins for the kernels under the real autograd."""
    if request.param == "cuda":
        yield request.getfixturevalue("gpu")
    else:
        with cpu_kernels():
            yield "cpu"


@pytest.fixture(params=["cuda", "cpu"])
def any_device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"
