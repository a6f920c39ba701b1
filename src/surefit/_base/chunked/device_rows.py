"""Methods that give a result for each row of X, when X is on a device."""

from collections.abc import Callable
from typing import Any

from surefit._base.roles import Arguments
from surefit._data.device import Device
from surefit._data.sources import DeviceSource


def staying(model: Any, X: Any) -> Any:
    """X as a source that leaves its rows on their device, if the model reads them as they are."""
    inputs = model._require_fitted().inputs
    is_plain = not (inputs.has_formula or inputs.drops_nulls or inputs.schema.imputation)
    source = DeviceSource.of(X) if is_plain else None
    return source if source and {*inputs.schema.kinds} <= {"number", "boolean"} else X


def answer_on_device(
    model: Any, method: Callable[..., Any], X: Any, arguments: Any, options: dict[str, Any]
) -> Any:
    """By the model's `_<method>_on_device`, which may return None; or else by way of the host."""
    version, source = getattr(model, f"_{method.__name__}_on_device", None), staying(model, X)
    device, found = Device(X), None
    if version and source is not X and not arguments and {*options} <= {"exposure", "offset"}:
        with device.working():
            rows = model._read_new_rows(Arguments(source, **options))
            matrix, xp = rows.table.numbers.matrix, device.xp
            if xp.isdtype(matrix.dtype, "real floating") and not bool(xp.isfinite(xp.sum(matrix))):
                model._require_finite(rows.table)
            found = version(rows)
    return device.as_result(method(model, X, *arguments, **options) if found is None else found, X)
