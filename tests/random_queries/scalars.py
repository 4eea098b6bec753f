"""Operators and functions that cannot fail on any row, and the few that are meant to."""

from tests.random_queries.nodes import BOOL, DATE, DECIMAL, DOUBLE, INT, ROUGH, TEXT, TIMESTAMP, sql

# A letter in braces is an argument: an expression of a type, or one of the words below. `n` is a small INTEGER.
_TYPES = {"i": INT, "f": DOUBLE, "m": DECIMAL, "s": TEXT, "p": BOOL, "d": DATE, "t": TIMESTAMP}
_WORDS = {
    "like": ("'a%'", "'%b'", "'%a%'", "'_'", "'%'", "''", "'a_%'", "'%a%b%'", "'ab'", "'É'", "'__'"),
    "regex": ("'a'", "'^a.*b$'", "'[0-9]+'", "'a|b'", "'(a)(b)?'", "'^$'", "'.'", r"'\s'", "'b*'"),
    "part": ("year", "month", "day", "quarter", "dow", "doy", "week", "isodow", "isoyear", "decade", "century"),
    "clock": ("hour", "minute", "second", "millisecond", "microsecond"),
    "unit": ("year", "quarter", "month", "week", "day", "hour", "minute"),
    "sign": ("+", "-"),
    "not": ("", "NOT "),
    "count": ("0", "1", "2", "3", "13"),
    "digits": ("0", "1", "2", "-1"),
}


def _lines(text):
    return [line.strip() for line in text.replace("\n", ";").split(";") if line.strip()]


# Equal zeros of either sign may stand for each other in a group, so `+ 0e0` drops the sign wherever it would show.
# A part of a date is cast because DuckDB takes that of a constant NULL for a double.
TEMPLATES = {
    INT: _lines("""
        LENGTH({s}); STRLEN({s}); STRPOS({s}, {s}); POSITION({s} IN {s}); ASCII({s}); UNICODE({s})
        CAST({p} AS BIGINT); CAST(SIGN({i}) AS BIGINT); CAST(SIGN({f}) AS BIGINT); TRY_CAST({i} AS TINYINT)::BIGINT
        TRY_CAST({f} AS SMALLINT)::BIGINT; TRY_CAST({m} AS SMALLINT)::BIGINT; TRY_CAST({s} AS SMALLINT)::BIGINT
        EXTRACT({part} FROM {d})::BIGINT; DATE_PART('{part}', {t})::BIGINT; EXTRACT({clock} FROM {t})::BIGINT
        YEAR({d}); MONTH({d})
        ({d} - {d}); DATE_DIFF('day', {d}, {d}); DATE_DIFF('month', {d}, {d}); GCD({n}, {n})
    """),
    DOUBLE: _lines("""
        ({f} + {f}); ({f} - {f}); ({f} * {f}); ({f} + {i}); ({n} * {f}); ({f} / ({f} + 0e0)); ({i} / {i}); ({f} / {i})
        (- {f}); ABS({f}); FLOOR({f}); CEIL({f}); ROUND({f}); TRUNC({f}); SQRT({f}); ROUND({f}, {digits})
        CAST({i} AS DOUBLE); CAST({m} AS DOUBLE); TRY_CAST({s} AS DOUBLE); ({f} % NULLIF({f}, 0)); ({m} / {i})
        ({f} - {m}); COALESCE({f}, {i})
    """),
    TEXT: _lines("""
        ({s} || {s}); CONCAT({s}, {s}); CONCAT({s}, {i}, {p}); CONCAT_WS('-', {s}, {s}); UPPER({s}); LOWER({s})
        SUBSTRING({s}, {n}); SUBSTRING({s}, {n}, {n}); SUBSTRING({s} FROM {count} FOR {count}); LEFT({s}, {n})
        RIGHT({s}, {n}); TRIM({s}); LTRIM({s}, {s}); RTRIM({s}); TRIM(BOTH 'a' FROM {s}); REPLACE({s}, {s}, {s})
        REVERSE({s}); REPEAT({s}, {digits}); LPAD({s}, {n}, 'xy'); RPAD({s}, {count}, '.'); MD5({s})
        SPLIT_PART({s}, 'a', {n}); REGEXP_REPLACE({s}, {regex}, 'x'); REGEXP_REPLACE({s}, {regex}, '', 'g')
        REGEXP_EXTRACT({s}, {regex}); CAST({i} AS VARCHAR); CAST({p} AS VARCHAR); CAST({d} AS VARCHAR)
        CAST({t} AS VARCHAR); CAST({m} AS VARCHAR); CAST(NULLIF({f} + 0e0, 'nan'::DOUBLE) AS VARCHAR); ({s} || {i})
        STRFTIME({d}, '%Y/%m/%d'); DAYNAME({d}); MONTHNAME({t})
    """),
    BOOL: _lines("""
        ({s} {not}LIKE {like}); ({s} {not}ILIKE {like}); ({s} LIKE {s}); ({s} {not}SIMILAR TO {regex})
        REGEXP_MATCHES({s}, {regex}); STARTS_WITH({s}, {s}); ENDS_WITH({s}, {s}); CONTAINS({s}, {s})
        ISNAN({f}); ISINF({f}); ISFINITE({f}); CAST({i} AS BOOLEAN); TRY_CAST({s} AS BOOLEAN)
        ({p} IS {not}TRUE); ({p} IS {not}FALSE)
    """),
    DATE: _lines("""
        ({d} {sign} {n}); CAST({t} AS DATE); CAST({d} {sign} INTERVAL {count} MONTH AS DATE); LAST_DAY({d})
        CAST(DATE_TRUNC('{unit}', {d}) AS DATE); TRY_CAST(NULLIF({s}, {s}) || '' AS DATE); MAKE_DATE(2024, 2, 29)
    """),
    TIMESTAMP: _lines("""
        CAST({d} AS TIMESTAMP); ({t} {sign} INTERVAL {count} {unit}); ({d} {sign} INTERVAL ({n}) {unit})
        DATE_TRUNC('{unit}', {t})
    """),
    ROUGH: _lines("EXP({f}); LN({f}); LOG10({f}); LOG2({f}); CBRT({f}); POW({f}, {count}); POW({i}, 2); ATAN({f})"),
}
# Beside a decimal of 38 digits and no places, DuckDB rounds another's places away. TQL keeps them, on purpose.
# So no decimal here is without places.
_ROUNDINGS = ("ROUND({}, 1)", *(f"CAST({name}({{}}) AS DECIMAL(30,1))" for name in ("ROUND", "FLOOR", "CEIL")))
_TEMPLATE_BOUND = 60_000_000  # the microseconds in a minute
_FALLIBLE = {
    INT: _lines("""
        (CAST({i} AS BIGINT) + {i}); (CAST({i} AS BIGINT) - {i}); (CAST({i} AS BIGINT) * {i}); ABS(CAST({i} AS BIGINT))
        (- CAST({i} AS BIGINT)); (CAST({i} AS BIGINT) // {i}); (CAST({i} AS BIGINT) % {i}); CAST({f} AS BIGINT)
        CAST({s} AS BIGINT); CAST({m} AS BIGINT); CAST(CAST({i} AS INTEGER) AS BIGINT)
    """),
    DECIMAL: _lines("CAST({i} AS DECIMAL(18,2)); CAST({f} AS DECIMAL(4,2)); CAST({m} AS DECIMAL(6,2))"),
    DOUBLE: _lines("CAST({s} AS DOUBLE)"),
    BOOL: _lines("CAST({s} AS BOOLEAN)"),
}


def from_template(random, type, operand, templates=TEMPLATES, **facts):
    """`operand` makes an expression of a type."""
    first, *rest = random.choice(templates[type]).split("{")
    arguments = []
    for name in (piece.partition("}")[0] for piece in rest):
        if name in _WORDS:
            arguments.append(random.choice(_WORDS[name]))
        elif name == "n":
            arguments.append(sql("CAST({} AS INTEGER)", within(operand(INT), 12)))
        else:
            arguments.append(operand(_TYPES[name]))
    template = "{}".join([first, *(piece.partition("}")[2] for piece in rest)])
    return sql(template, *arguments, **({"type": type, "bound": _TEMPLATE_BOUND * (type == INT)} | facts))


def fallible(random, type, operand):
    if type not in _FALLIBLE:
        return operand(type)
    return from_template(random, type, operand, _FALLIBLE, may_fail=True, bound=2**63, scale=2 * (type == DECIMAL))


def within(integer, bound):
    return integer if integer.bound <= bound else sql(f"({{}} % {bound + 1})", integer, type=INT, bound=bound)


def integer_operation(random, operand):
    a, b = operand(INT), operand(INT)
    operator = random.choice(("+", "+", "-", "-", "*", "*", "//", "%", "unary", "bits", "cast"))
    if operator == "cast":
        source = operand(random.choice((DOUBLE, DECIMAL, TEXT)))
        return sql("TRY_CAST({} AS BIGINT)", source, type=INT, bound=2**63)
    if operator == "bits":
        template = random.choice(("({} & {})", "({} | {})", "XOR({}, {})"))
        return sql(template, a, b, type=INT, bound=2 * max(a.bound, b.bound) + 1)
    if operator in ("//", "%"):
        if a.bound >= 2**31:  # the least integer cannot be divided by -1
            b = sql("NULLIF({}, -1)", b, type=INT, bound=b.bound)
        if random.random() < 0.3:
            return sql(f"CASE WHEN {{}} <> 0 THEN {{}} {operator} {{}} END", b, a, b, type=INT, bound=a.bound)
        return sql(f"({{}} {operator} NULLIF({{}}, 0))", a, b, type=INT, bound=a.bound)
    limit = 3_000_000_000 if operator == "*" else 2**62 - 1
    if random.random() < 0.5 and a.bound > limit:
        a = sql(f"({{}} // {a.bound // limit + 1})", a, type=INT, bound=limit)
    a, b = within(a, limit), within(b, limit)
    bound = a.bound * b.bound if operator == "*" else a.bound + b.bound
    if bound >= 2**31:  # TQL widens small integers before arithmetic, on purpose, where DuckDB overflows
        a = sql("CAST({} AS BIGINT)", a, type=INT, bound=a.bound)
    if operator == "unary":
        return sql(random.choice(("(- {})", "ABS({})")), a, type=INT, bound=a.bound)
    return sql(f"({{}} {operator} {{}})", a, b, type=INT, bound=bound)


def narrow(decimal):
    """With so few digits that a product or a sum of two fits in 18."""
    if decimal.bound * 10**decimal.scale < 10**9:
        return decimal
    return sql("TRY_CAST({} AS DECIMAL(8,2))", decimal, type=DECIMAL, bound=10**6, scale=2)


def decimal_operation(random, operand):
    a, operation = operand(DECIMAL), random.choice(("+", "-", "*", "%", "unary", "round", "cast"))
    if operation == "cast":
        digits, scale = random.choice(((4, 1), (9, 2), (18, 3), (24, 4), (11, 1)))
        source = random.choice((a, operand(random.choice((INT, DOUBLE, TEXT)))))
        bound = 10 ** (digits - scale)
        return sql(f"TRY_CAST({{}} AS DECIMAL({digits},{scale}))", source, type=DECIMAL, bound=bound, scale=scale)
    if operation in ("unary", "round"):
        forms = ("(- {})", "ABS({})") if operation == "unary" else _ROUNDINGS
        return sql(random.choice(forms), a, type=DECIMAL, bound=a.bound + 1, scale=a.scale)
    b = operand(DECIMAL)
    if random.random() < 0.3:
        # Beside an integer, TQL reads a literal such as 0.1 as a float, on purpose.
        a, b = sql("TRY_CAST({} AS DECIMAL(9,2))", a, type=DECIMAL, bound=10**7, scale=2), within(operand(INT), 1000)
    if operation == "*":
        a, b = narrow(a), narrow(b)
        product = sql("({} * {})", a, b, type=DECIMAL, bound=a.bound * b.bound, scale=a.scale + b.scale)
        return product if product.scale <= 6 else a
    if operation == "%":  # beyond 38 digits DuckDB takes it of doubles, in which wide values lose their last digits
        a, b = narrow(a), narrow(b)
    template = "({} % NULLIF({}, 0))" if operation == "%" else f"({{}} {operation} {{}})"
    return sql(template, a, b, type=DECIMAL, bound=a.bound + b.bound, scale=max(a.scale, b.scale))
