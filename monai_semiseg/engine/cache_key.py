"""A hash of a transform's settings that is the same in every process.

A pickle is not: its bytes depend on object identity and on the iteration order of sets.
"""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Set
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from torch import Tensor


def compute_settings_hash(value: Any) -> str:
    """Return the SHA-256 of the class and the attributes of ``value``, recursively."""
    return hashlib.sha256(_serialize(value).encode()).hexdigest()


def _serialize(value: Any) -> str:
    match value:
        case None | bool() | int() | float() | str() | bytes():
            return repr(value)
        case np.ndarray() | Tensor():
            return f"{value.dtype}{value.tolist()}"
        case Mapping():
            return "{" + ",".join(sorted(map(_serialize, value.items()))) + "}"
        case Set():
            return "{" + ",".join(sorted(map(_serialize, value))) + "}"
        case list() | tuple() | Iterator():
            return "[" + ",".join(map(_serialize, value)) + "]"
        case np.random.RandomState():  # Every Compose has one, even if all its transforms are deterministic.
            return "RandomState"
        case type() | FunctionType() | BuiltinFunctionType():
            return repr(pickle.dumps(value))  # The qualified name. Raises for a lambda, which has none.
        case _:
            return _serialize(value.__reduce_ex__(2))
