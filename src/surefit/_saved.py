"""The closed set of classes that a model file may hold."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)

RECORDS: dict[str, type] = {}


@dataclass_transform(eq_default=False)
def record(cls: Class) -> Class:
    """Make a dataclass that can be saved. Its name and fields become part of the file format.

    On loading, each field is checked against its annotation, and then the record's `is_valid`
    method, if it has one, must return true. If it has `as_saved`, that is written in its place.
    """
    RECORDS[cls.__name__] = dataclass(eq=False)(cls)
    return cls
