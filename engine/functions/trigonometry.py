"""Angles, which are in radians, and the hyperbolic functions. Outside its domain each gives NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tql.engine.functions.numeric import of_floats
from tql.engine.functions.registry import function
from tql.engine.plan.expressions import Constant, Expr
from tql.storage.columns.types import FLOAT64, ColumnType


def _sin(x: Any) -> Any:
    return np.sin(x)


def _cos(x: Any) -> Any:
    return np.cos(x)


def _tan(x: Any) -> Any:
    return np.tan(x)


def _cot(x: Any) -> Any:
    return 1 / np.tan(x)


def _asin(x: Any) -> Any:
    return np.arcsin(x)


def _acos(x: Any) -> Any:
    return np.arccos(x)


def _atan(x: Any) -> Any:
    return np.arctan(x)


def _sinh(x: Any) -> Any:
    return np.sinh(x)


def _cosh(x: Any) -> Any:
    return np.cosh(x)


def _tanh(x: Any) -> Any:
    return np.tanh(x)


def _asinh(x: Any) -> Any:
    return np.arcsinh(x)


def _acosh(x: Any) -> Any:
    return np.arccosh(x)


def _atanh(x: Any) -> Any:
    return np.arctanh(x)


def _degrees(x: Any) -> Any:
    return np.degrees(x)


def _radians(x: Any) -> Any:
    return np.radians(x)


def _register(body: Callable[[Any], Any], description: str) -> None:
    def build(x: Expr) -> Expr:
        return of_floats(body, x)

    build.__doc__, name = description, body.__name__.strip("_").upper()
    function(name, example=f"{name}(score)")(build)


for _body, _description in {
    _sin: "The sine of an angle in radians.",
    _cos: "The cosine.",
    _tan: "The tangent.",
    _cot: "The cotangent.",
    _asin: "The inverse sine; NaN outside -1 to 1.",
    _acos: "The inverse cosine; NaN outside -1 to 1.",
    _atan: "The inverse tangent.",
    _sinh: "The hyperbolic sine.",
    _cosh: "The hyperbolic cosine.",
    _tanh: "The hyperbolic tangent.",
    _asinh: "The inverse hyperbolic sine.",
    _acosh: "The inverse hyperbolic cosine; NaN below 1.",
    _atanh: "The inverse hyperbolic tangent; NaN outside -1 to 1.",
    _degrees: "Radians as degrees.",
    _radians: "Degrees as radians.",
}.items():
    _register(_body, _description)


def _atan2(y: Any, x: Any) -> Any:
    return np.arctan2(y, x)


@function("ATAN2", example="ATAN2(boxes[:, 3], boxes[:, 2])")
def angle(y: Expr, x: Expr) -> Expr:
    """The angle of the point (x, y), from -π to π."""
    return of_floats(_atan2, y, x)


@function("PI", example="PI()")
def pi() -> Expr:
    """π, which beside a tensor takes the tensor's float type."""
    return Constant(ColumnType(FLOAT64), math.pi, "to_tensors")
