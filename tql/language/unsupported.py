"""SQL that TQL does not run. It is recognised only so that it can be refused by name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lark import Token

from tql.storage.errors import Span, UnsupportedError

_FUNCTIONS = """
    ROLLUP CUBE GROUPING UNNEST RANDOM IF GREATEST LEAST MEDIAN QUANTILE VARIANCE STRING_AGG ARRAY_AGG LIST
    SUBSTRING SUBSTR TRIM REPLACE REGEXP_MATCHES KEYS BM25_SIMILARITY DATA MAX_WEIGHT SUM_WEIGHT
    ELEMENTWISE_SUM ELEMENTWISE_MIN ELEMENTWISE_MAX RESHAPE TRANSPOSE FLATTEN CONCAT STACK
    LOGICAL_AND LOGICAL_OR LOGICAL_NOT ARGMAX ARGMIN SORT ARGSORT UNIQUE NONZERO SOFTMAX
    MATMUL LINF_NORM HAMMING_DISTANCE MAXSIM BOX_AREA BOX_CONVERT BOX_CLIP IOU IOU_MATRIX NMS NORMALIZE
    RESIZE CENTER_CROP TO_RGB TO_GRAY RANDOM_RESIZED_CROP RANDOM_FLIP
"""
UNSUPPORTED_FUNCTIONS = frozenset(_FUNCTIONS.split())

_STATEMENTS = "INSERT|UPDATE|DELETE|CREATE|DROP|ALTER|SET|DESCRIBE|SHOW|BEGIN|COMMIT|ROLLBACK|COPY|WITH|VALUES"
_PHRASES = (
    r"(?:(?:INNER|LEFT|RIGHT|FULL|CROSS|NATURAL|OUTER|SEMI|ANTI|ASOF) )*JOIN|UNION|INTERSECT|EXCEPT|QUALIFY|WINDOW"
    r"|OVER|FILTER|EXCLUDE|REPLACE|ESCAPE|COLLATE|INTERVAL|ANALYZE|GROUPING SETS|IS (?:NOT )?DISTINCT FROM|INTO"
    r"|(?:ARRANGE|SAMPLE|EXPAND|UNGROUP) BY|USING SAMPLE|TABLESAMPLE|SIMILAR TO|GLOB|PERCENT|FETCH (?:FIRST|NEXT)"
)
# What is looked for at the last few tokens, and its name if that is not its own text.
_CONSTRUCTS = [
    (re.compile(pattern.replace(" ", r"\s+"), re.IGNORECASE), name)
    for pattern, name in [
        (rf"(?:{_PHRASES})\b", None),
        (r"(?:DATE|TIME|TIMESTAMP)(?=\s*')", None),
        (r"->>?|<<|>>", None),
        (r"\w+\.\*", "a * after a name"),
    ]
]
_CALLS_WITH_OWN_SYNTAX = frozenset({"TRY_CAST", "EXTRACT", *UNSUPPORTED_FUNCTIONS})
_CLAUSES = ("SELECT", "FROM", "WHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "OFFSET")


def refusal(name: str, span: Span, hint: str | None = None) -> UnsupportedError:
    return UnsupportedError(f"{name} is not supported", span, hint)


def span_of(query: str, token: Token) -> Span:
    return Span(query, token.start_pos or 0, token.end_pos or 0)


def find_unsupported(query: str, before: Sequence[Token], found: Token) -> UnsupportedError | None:
    """The construct at which the parser stopped, given the tokens before the one that it could not take."""
    return _by_structure(query, before, found) or _by_words(query, before, found)


def _by_structure(query: str, before: Sequence[Token], found: Token) -> UnsupportedError | None:
    span, types = span_of(query, found), [token.type for token in before]
    clause = next((kind for kind in reversed(types) if kind in _CLAUSES), None)
    if types in ([], ["EXPLAIN"]) and re.fullmatch(_STATEMENTS, found, re.IGNORECASE):
        return refusal(found.upper(), span, "A query starts with SELECT.")
    if types[-1:] == ["SEMICOLON"]:
        return refusal("a second statement", span, "Run one query at a time.")
    if (found.type, types[-1:]) in (("SELECT", ["LPAR"]), ("LPAR", ["FROM"]), ("LPAR", [])):
        return refusal("a subquery", span, "Run the inner query first, and query its result: view.query(...).")
    if clause == "FROM" and found.type == "COMMA":
        return refusal("a join", span)
    if found.type == "LPAR" and types[-2:] == ["FROM", "NAME"]:
        return refusal(f"the table function {before[-1].upper()}", span_of(query, before[-1]))
    if clause == "LIMIT" and before[-1] == "%":
        return refusal("LIMIT in percent", span_of(query, before[-1]))
    if (call := _enclosing_call(before)) is not None and call.upper() in _CALLS_WITH_OWN_SYNTAX:
        return refusal(call.upper(), span_of(query, call))
    is_after_type = types[-2:] == ["_CAST", "NAME"] or (types[-2:] == ["AS", "NAME"] and (call or "").upper() == "CAST")
    if is_after_type and found.type == "LPAR":
        return refusal(f"the type {before[-1].upper()}(...)", span_of(query, before[-1]))
    if (is_after_type and found.type == "LSQB") or (found.type == "RSQB" and types[-3:] == ["_CAST", "NAME", "LSQB"]):
        return array_type_refusal(span)
    return None


def array_type_refusal(span: Span) -> UnsupportedError:
    hint = "A cast applies to every element, so leave the brackets out. To index its result, write (x::TYPE)[0]."
    return refusal("an array type", span, hint)


def _enclosing_call(before: Sequence[Token]) -> Token | None:
    """The token in front of the innermost parenthesis that is still open."""
    depth = 0
    for position in range(len(before) - 1, 0, -1):
        depth += {"LPAR": 1, "RPAR": -1}.get(before[position].type, 0)
        if depth > 0:
            return before[position - 1]
    return None


def _by_words(query: str, before: Sequence[Token], found: Token) -> UnsupportedError | None:
    """Such a word is first taken for a name or an alias, so the parser stops up to two tokens later."""
    for token in before[-2:] if found.type == "$END" else [*before[-2:], found]:
        for pattern, name in _CONSTRUCTS:
            if match := pattern.match(query, token.start_pos or 0):
                return refusal(name or " ".join(match[0].upper().split()), Span(query, *match.span()))
    return None
