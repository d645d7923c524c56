"""Faster group norm, batch norm and shift for PyTorch, with the work around them fused in.

model = normshift_torch.convert(model)             # eager
model = torch.compile(model, backend="normshift")  # compiled
"""

from . import functional
from .conversion import convert
from .kernels import KernelActivity, kernel_activity, tuning
from .modules import BatchNorm, GroupNorm, InstanceNorm, Shift, SyncBatchNorm
from .operators import options
from .report import fusion_report
from .text_comparison import teach_dynamo

teach_dynamo()

__all__ = [
    "KernelActivity",
    "BatchNorm",
    "GroupNorm",
    "InstanceNorm",
    "Shift",
    "SyncBatchNorm",
    "convert",
    "functional",
    "fusion_report",
    "kernel_activity",
    "options",
    "tuning",
]
