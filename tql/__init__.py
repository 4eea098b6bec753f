"""TQL: store tensors, query them with SQL, and train on the result."""

import os as _os

# In a checkout, engine/, storage/ and loader/ lie beside this package instead of inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "engine")):
    __path__.append(_os.path.dirname(__path__[0]))

from tql.handles.dataset import Dataset
from tql.handles.opening import create, open, query
from tql.handles.tensor import Tensor
from tql.handles.view import View
from tql.importers.ingest import ingest
from tql.storage.codecs.files import link, read
from tql.storage.errors import (
    ArgumentError,
    BindError,
    ConflictError,
    CorruptionError,
    Error,
    ExecutionError,
    OutOfRangeError,
    ParseError,
    SampleError,
    StorageError,
    UnknownNameError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BindError",
    "ConflictError",
    "CorruptionError",
    "Dataset",
    "Error",
    "ExecutionError",
    "OutOfRangeError",
    "ParseError",
    "SampleError",
    "StorageError",
    "Tensor",
    "UnknownNameError",
    "UnsupportedError",
    "View",
    "create",
    "ingest",
    "link",
    "open",
    "query",
    "read",
]
