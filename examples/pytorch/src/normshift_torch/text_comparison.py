"""No tensor equals a string, but Dynamo breaks its graph at the question. Wan asks it of its caches, to find those that
it has yet to fill."""

from typing import Any

from torch._dynamo.variables import ConstantVariable, TensorVariable

from .operators import PLAIN_TYPES


def equals_text(tensor: Any, translator: Any, other: Any) -> Any:
    """None leaves the question to Dynamo: for another back end, and for a subclass, which may compare as it likes."""
    backend = getattr(translator.output.compiler_fn, "compiler_fn", None)
    is_ours = getattr(backend, "__module__", "").partition(".")[0] == __package__
    is_text = is_ours and other.is_python_constant() and isinstance(other.as_python_constant(), str)
    return ConstantVariable.create(False) if is_text and tensor.python_type() in PLAIN_TYPES else None


def teach_dynamo() -> None:
    """It traces before it calls a back end, so the answer has to be there already."""
    TensorVariable.method___eq__ = equals_text  # type: ignore[attr-defined]
