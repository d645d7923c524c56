"""Group norm, batch norm and shift for PyTorch, with the activation fused in."""

from .modules import BatchNorm, GroupNorm, Shift, SyncBatchNorm

__all__ = ["BatchNorm", "GroupNorm", "Shift", "SyncBatchNorm"]
