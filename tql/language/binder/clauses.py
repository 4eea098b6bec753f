"""Plans SAMPLE BY and EXPAND BY."""

from __future__ import annotations

from tql.engine.functions.building import integer_constant
from tql.engine.functions.randomness import as_weight
from tql.engine.optimizer.fold_constants import folded
from tql.engine.plan import clauses, nodes
from tql.engine.plan.expressions import Constant, Expr
from tql.engine.tables.draws import derived_seed
from tql.language import syntax
from tql.language.binder.context import Context
from tql.language.binder.expressions import ExpressionBinder
from tql.language.binder.scope import Scope
from tql.language.binder.subquery_joins import SubqueryJoins
from tql.storage.columns.types import INT64, ColumnType
from tql.storage.errors import BindError

_SAMPLING = 1  # keeps a sample apart from RANDOM with the same seed


def sampled(plan: nodes.Plan, sample: syntax.Sample, weight: Expr, context: Context) -> nodes.Plan:
    seed = context.chance.seed_at(sample.span) if sample.seed is None else _integer(sample.seed, "SEED", context)
    count, percent = None, 100.0
    if sample.size is not None and sample.is_percent:
        percent = constant_number(sample.size, "a percentage", context)
    elif sample.size is not None:
        count = _row_count(sample.size, "LIMIT", context)
    return clauses.Sample(plan, weight, derived_seed(seed, _SAMPLING), sample.replaces, count, percent)


def expanded(plan: nodes.Plan, where: Expr | None, expansion: syntax.Expansion, context: Context) -> nodes.Plan:
    before, after = (_row_count(each, "EXPAND BY", context) for each in (expansion.before, expansion.after))
    slot, number = nodes.Slot("those rows"), context.new_column("place", ColumnType(INT64), nullable=False)
    rows = nodes.Reference(slot, tuple((each, each) for each in plan.column_ids), number)
    matches = SubqueryJoins(rows, context).filtered([where] if where else [])
    return clauses.Expand(plan, matches, slot, number, before, after, expansion.overlaps)


def constant_number(node: syntax.Node, role: str, context: Context) -> float:
    number = folded(as_weight(ExpressionBinder(Scope([]), context).bind(node)))
    if not isinstance(number, Constant) or number.value is None or not 0 <= number.value < 1e18:
        raise BindError(f"{role} must be a constant number that is not negative", node.span)
    return float(number.value)


def _integer(node: syntax.Node, role: str, context: Context) -> int:
    return integer_constant(ExpressionBinder(Scope([]), context).bind(node), role)


def _row_count(node: syntax.Node, clause: str, context: Context) -> int:
    if (count := _integer(node, clause, context)) < 0:
        raise BindError(f"{clause} cannot be negative", node.span)
    return count
