"""The model file: a zip of `model.json` and `.npy` arrays. Nothing in it is ever executed."""

import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

import surefit
from surefit._base.records import ESTIMATORS, build_estimator, decode, encode, estimator_class
from surefit._runtime.files import replacing
from surefit._types import Array
from surefit.errors import ModelFileError

FORMAT_VERSION = 1

_MANIFEST = "model.json"
_MOST_MANIFEST_BYTES = 256 * 2**20
# Real manifests that are compressed hold about one value for each byte.
_FREE_VALUES, _MOST_VALUES_A_BYTE = 2**20, 10
_BLOCK_BYTES = 2**18  # stays in cache between the read, the checksum and the copy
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
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
    if len(text) > _MOST_MANIFEST_BYTES:
        raise ModelFileError(
            f"Cannot save this {estimator}: its names, levels and terms take {len(text) >> 20} "
            f"MiB, and a model file holds {_MOST_MANIFEST_BYTES >> 20}. Hash the largest column."
        )
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # ZipInfo's fixed date gives the same model the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                _write_array(member, np.ascontiguousarray(array))


def _write_array(member: IO[bytes], array: Array) -> None:
    """As `np.save`, which would copy the array on its way into a zip."""
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    member.write(array.reshape(-1).view(np.uint8).data)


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
    # Python inflates the other kinds of compression without limit.
    if {each.compress_type for each in archive.infolist()} - {
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    }:
        raise ValueError("it is compressed by an unknown method")
    manifest = _read_manifest(archive, file_size)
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
            return _read_array(member, size)

    estimator_class(manifest["estimator"])
    if (fitted := decode(manifest["fitted"], load_array)) is None:
        raise ValueError("it holds no fitted model")
    return build_estimator(
        manifest["estimator"], decode(manifest["parameters"], load_array), fitted
    )


def _read_manifest(archive: zipfile.ZipFile, file_size: int) -> Any:
    if archive.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES:
        raise ValueError(f"{_MANIFEST} is larger than {_MOST_MANIFEST_BYTES >> 20} MiB")
    with archive.open(_MANIFEST) as member:
        text = member.read(_MOST_MANIFEST_BYTES)
    most_values = _FREE_VALUES + _MOST_VALUES_A_BYTE * file_size
    if len(text) > most_values and sum(map(text.count, b",[{")) > most_values:
        raise ValueError(f"{_MANIFEST} holds too many values for a file of its size")
    return json.loads(text)


def _read_array(member: IO[bytes], size: int) -> Array:
    """As `np.load`, which would allocate whatever size the header claims."""
    np.lib.format.read_magic(member)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
    if dtype.kind not in "fiub" or fortran_order:
        raise ValueError("an array is not plain numbers")
    if math.prod(shape) * dtype.itemsize != size - member.tell():
        raise ValueError("an array is not of the size that it states")
    array = np.empty(shape, dtype)
    target = array.reshape(-1).view(np.uint8).data
    for start in range(0, array.nbytes, _BLOCK_BYTES):
        target[start : start + _BLOCK_BYTES] = member.read(_BLOCK_BYTES)
    return array.astype(dtype.newbyteorder("="), copy=False)
