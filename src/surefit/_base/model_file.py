"""The model file: a zip of `model.json` and `.npy` arrays. Nothing in it is ever executed."""

import io
import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import surefit
from surefit._base.records import ESTIMATORS, build_estimator, decode, encode, estimator_class
from surefit._runtime.files import replacing
from surefit._types import Array
from surefit.errors import ModelFileError

FORMAT_VERSION = 1

_MANIFEST = "model.json"
_MOST_MANIFEST_BYTES = 256 * 2**20
_DAMAGE = (
    ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError,
    EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def save_model(path: Path, estimator: str, parameters: dict[str, Any], fitted: Any) -> None:
    if estimator not in ESTIMATORS:
        raise ModelFileError(
            f"Cannot save a {estimator}: only surefit's own classes have a format."
        )
    arrays: dict[str, Array] = {}

    def keep_array(array: Array) -> str:
        arrays[name := f"arrays/{len(arrays)}.npy"] = array
        return name

    manifest = {
        "format": "surefit",
        "version": FORMAT_VERSION,
        "written_by": surefit.__version__,
        "estimator": estimator,
        "parameters": encode(parameters, keep_array),
        "fitted": encode(fitted, keep_array),
    }
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # ZipInfo's fixed date gives the same model the same bytes.
        text = json.dumps(manifest, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote.

    Raises
    ------
    surefit.errors.ModelFileError
        If the file is not a surefit model, is damaged, or comes from a newer surefit.
    """
    with Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ModelFileError(
                f"{path} is not in surefit's model format, a zip of JSON and arrays, or it was cut "
                "short. Pickles are never loaded."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_model(archive, str(path), os.fstat(file.fileno()).st_size)
        except ModelFileError:
            raise
        except (*_DAMAGE, OSError) as error:
            raise ModelFileError(
                f"{path} is damaged, or is not in surefit's model format: {error!s:.200}."
            ) from error


def _read_model(archive: zipfile.ZipFile, path: str, file_size: int) -> Any:
    if archive.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES:
        raise ValueError(f"{_MANIFEST} is larger than {_MOST_MANIFEST_BYTES >> 20} MiB")
    with archive.open(_MANIFEST) as member:
        manifest = json.loads(member.read(_MOST_MANIFEST_BYTES))
    if manifest["format"] != "surefit" or not manifest["version"] >= 1:
        raise ValueError("it has no surefit header")
    if manifest["version"] > FORMAT_VERSION or str(manifest["estimator"]) not in ESTIMATORS:
        raise ModelFileError(
            f"{path} holds a {manifest['estimator']!r:.40} in format {manifest['version']}, "
            f"which surefit {surefit.__version__} cannot read. Upgrade surefit."
        )
    unread = file_size

    def load_array(name: str) -> Array:
        nonlocal unread
        # Arrays are stored uncompressed, so together they cannot outgrow the file.
        size = archive.getinfo(name).file_size
        if (unread := unread - size) < 0:
            raise ValueError("its arrays are larger than the file")
        with archive.open(name) as member:
            return _read_array(member.read(size))

    estimator_class(manifest["estimator"])
    if (fitted := decode(manifest["fitted"], load_array)) is None:
        raise ValueError("it holds no fitted model")
    return build_estimator(
        manifest["estimator"], decode(manifest["parameters"], load_array), fitted
    )


def _read_array(stored: bytes) -> Array:
    """As `np.load`, which would allocate whatever size the header claims."""
    buffer = io.BytesIO(stored)
    np.lib.format.read_magic(buffer)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.kind not in "fiub" or fortran_order:
        raise ValueError("an array is not plain numbers")
    array = np.frombuffer(stored, dtype, math.prod(shape), buffer.tell()).reshape(shape)
    return array.astype(dtype.newbyteorder("="))
