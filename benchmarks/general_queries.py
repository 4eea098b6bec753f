"""The general suite's queries. Windows and joins are summed up, so that their own work is what is timed."""

from __future__ import annotations

from benchmarks.answers import Query


def _grouped(title: str, keys: str, aggregates: str = "COUNT(*) AS n, SUM(price) AS total") -> Query:
    return Query(f"Group by {title}", f"SELECT {keys}, {aggregates} FROM sales GROUP BY {keys}")


def _window(title: str, call: str) -> Query:
    # The weights make a value on the wrong row change the sum.
    text = f"SELECT COUNT(w), SUM(w * quantity) FROM (SELECT quantity, {call} AS w FROM sales) AS windowed"
    return Query(f"Window, {title}", text)


def _like(title: str, pattern: str) -> Query:
    return Query(f"LIKE, {title}", f"SELECT COUNT(*), SUM(quantity) FROM sales WHERE note LIKE '{pattern}'")


def _sort(title: str, columns: str, order: str) -> Query:
    return Query(f"Sort by {title}", f"SELECT {columns}, id FROM sales ORDER BY {order}", columns.count(",") + 1)


def _join(title: str, aggregates: str, join: str) -> Query:
    return Query(f"Join, {title}", f"SELECT COUNT(*), {aggregates} FROM sales s {join}")


QUERIES = [
    Query("Filtered sum", "SELECT SUM(price * quantity) FROM sales WHERE quantity < 24 AND price > 100"),
    Query(
        "Filtered sum, NULLs and text",
        "SELECT SUM(price * discount) FROM sales WHERE discount > 0.05 AND city != 'city 7'",
    ),
    _grouped("100 integers", "shop", "COUNT(*), SUM(quantity), AVG(price), MAX(price) AS highest"),
    _grouped("100k dense integers", "product"),
    _grouped("100k sparse integers", "customer"),
    _grouped("2.5M dense integers", "basket"),
    _grouped("2.5M sparse integers", "visitor"),
    _grouped("100k floats", "weight"),
    _grouped("two keys, 4M pairs", "product, quantity"),
    _grouped("200 strings", "city", "COUNT(*), AVG(discount)"),
    _grouped("1M strings", "email"),
    Query("Distinct count of integers", "SELECT COUNT(DISTINCT visitor) FROM sales"),
    Query("Distinct count of strings", "SELECT COUNT(DISTINCT email) FROM sales"),
    Query("Distinct count of integers by group", "SELECT shop, COUNT(DISTINCT customer) FROM sales GROUP BY shop"),
    Query("Distinct count of strings by group", "SELECT product, COUNT(DISTINCT city) FROM sales GROUP BY product"),
    Query("Distinct rows", "SELECT DISTINCT city, shop, quantity FROM sales"),
    Query("Median and quantile", "SELECT MEDIAN(price), QUANTILE_CONT(discount, 0.9) FROM sales"),
    Query("Median by 100 groups", "SELECT shop, MEDIAN(price), QUANTILE_CONT(discount, 0.9) FROM sales GROUP BY shop"),
    Query("Median by 100k groups", "SELECT product, MEDIAN(price) FROM sales GROUP BY product"),
    Query("STDDEV and CORR", "SELECT shop, STDDEV(price), CORR(price, discount) FROM sales GROUP BY shop"),
    _window("rank", "RANK() OVER (PARTITION BY shop ORDER BY price)"),
    _window("running sum", "SUM(quantity) OVER (PARTITION BY customer ORDER BY id)"),
    _window("moving average", "AVG(discount) OVER (PARTITION BY shop ORDER BY id ROWS 20 PRECEDING)"),
    _window("lag", "LAG(discount) OVER (PARTITION BY product ORDER BY id)"),
    Query(
        "Window, top 3 of each group",
        "SELECT product, id FROM (SELECT product, id, ROW_NUMBER() OVER (PARTITION BY product ORDER BY price DESC)"
        " AS place FROM sales) AS ranked WHERE place <= 3",
    ),
    _like("prefix", "overs%"),
    _like("contains", "%unpacked%"),
    _like("several parts", "%paid%77%sent"),
    _sort("an integer", "visitor", "visitor"),
    _sort("a float", "price", "price DESC"),
    _sort("a string", "note", "note"),
    _sort("two keys", "city, discount", "city, discount DESC NULLS LAST"),
    Query("Top 10", "SELECT price, shop FROM sales ORDER BY price DESC LIMIT 10", None),
    Query("Top 1,000 by two keys", "SELECT quantity, price, note FROM sales ORDER BY quantity, price LIMIT 1000", None),
    _join("100k sparse keys", "SUM(price * segment)", "JOIN customers c ON s.customer = c.customer"),
    _join("2M sparse keys", "SUM(price * score)", "JOIN visitors v ON s.visitor = v.visitor"),
    _join("left", "SUM(price * COALESCE(score, 2))", "LEFT JOIN visitors v ON s.visitor = v.visitor"),
    _join("semi", "SUM(price)", "WHERE visitor IN (SELECT visitor FROM visitors WHERE score < 0.5)"),
    _join("anti", "SUM(price)", "WHERE NOT EXISTS (SELECT 1 FROM visitors v WHERE v.visitor = s.visitor)"),
    _join("string keys", "SUM(price * credit)", "JOIN accounts a ON s.email = a.email"),
    _join("many to many", "SUM(price * cost)", "JOIN offers o ON s.product = o.product"),
]
