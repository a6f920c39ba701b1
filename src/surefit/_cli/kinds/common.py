"""What the kinds of model share."""

from typing import Any

from surefit._runtime.messages import counted
from surefit.errors import SurefitError


def configured(model: Any, parameters: dict[str, Any], refusal: str) -> Any:
    """`refusal` follows "--flag does not apply to", if the model lacks a parameter."""
    if foreign := [name for name in parameters if name not in model.get_params()]:
        raise SurefitError(f"--{foreign[0].replace('_', '-')} does not apply to {refusal}.")
    return model.set_params(**parameters)


def headline(model: Any) -> str:
    inputs = model._fitted.inputs
    dropped = f" ({inputs.n_dropped:,} dropped)" * (inputs.n_dropped > 0)
    return f"{type(model).__name__}: {counted(inputs.n_rows, 'row')}{dropped}"
