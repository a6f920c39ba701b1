"""Reading and rewriting the parts of a model file."""

import io
import json
import zipfile

import numpy as np

ODD_VALUES = [
    None, -1, 0, 10**9, 10**12, 0.5, True, "x", "__import__('os')", [], [7], {"float": "nan"},
    {"array": "arrays/0.npy"},
]  # fmt: skip


def rewritten(source, target, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if name in changes:
                new.writestr(name, changes[name], compression)
            else:
                new.writestr(name, old.read(name))
    return target


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def places(node, path=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield (*path, key)
            yield from places(child, (*path, key))


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _odd_arrays(array):
    yield "of another type", array.astype("i2" if array.dtype.kind == "f" else "f8")
    yield "of another width", array.astype({"f": "f4", "b": "u1"}.get(array.dtype.kind, "i1"))
    yield "with another axis", array[..., None]
    for axis, length in enumerate(array.shape):
        if length:
            yield f"shorter on {axis}", np.delete(array, -1, axis)
            yield f"longer on {axis}", np.concatenate([array, array], axis)
            yield f"empty on {axis}", np.take(array, [], axis)
    if array.dtype.kind in "iu":
        yield "huge", np.full_like(array, np.iinfo(array.dtype).max)
        yield "negative", np.full(array.shape, -(10**9)).astype(array.dtype)
    elif array.dtype.kind == "f":
        yield "huge", np.full_like(array, 1e30)
        yield "null", np.full_like(array, np.nan)
    yield "zero", np.zeros_like(array)
    yield "reversed", np.ascontiguousarray(array[::-1])


def edits(path):
    """Each small edit of a file, as its description and the members that it replaces."""
    manifest = manifest_of(path)
    for *parents, key in places(manifest):
        if isinstance(key, int) and key > 1:
            continue
        where = ".".join(str(step) for step in (*parents, key) if step != "dict")
        value = _at(manifest, parents)[key]
        if key == "array":
            with zipfile.ZipFile(path) as archive, np.errstate(all="ignore"):
                odd = list(_odd_arrays(np.load(io.BytesIO(archive.read(value)))))
            yield from ((f"{where} {how}", {value: npy(array)}) for how, array in odd)
            continue
        others = [value[:-1], value * 2] if isinstance(value, list) else []
        others += [value - 1, value + 1] if type(value) is int else []
        for other in (*ODD_VALUES, *others):
            _at(manifest, parents)[key] = other
            text = json.dumps(manifest)
            _at(manifest, parents)[key] = value
            yield f"{where} = {other!r:.30}", {"model.json": text}


def _at(node, path):
    for step in path:
        node = node[step]
    return node
