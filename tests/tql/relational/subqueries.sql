SELECT id, (SELECT MAX(y) FROM b), (SELECT k FROM nothing) FROM a;
SELECT id, (SELECT COUNT(*) FROM b WHERE b.k = a.k), (SELECT SUM(y) + a.x FROM b WHERE b.y < a.id) FROM a;
SELECT id, (SELECT COUNT(*) FROM b WHERE b.k = a.k GROUP BY b.k) FROM a;
SELECT id, (SELECT COUNT(*) FROM b WHERE b.k = a.k HAVING COUNT(*) < 2) FROM a;
SELECT id, (SELECT 1 FROM b WHERE b.id = a.k), (SELECT COALESCE(y, -1) FROM b WHERE b.id = a.k) FROM a;
SELECT id, (SELECT y FROM b WHERE b.s = a.s ORDER BY id DESC LIMIT 1 OFFSET 1) FROM a;
SELECT id, (SELECT COUNT(*) FROM b WHERE b.k IS NULL AND a.k IS NULL) FROM a;
SELECT id, k IN (SELECT k FROM b), k NOT IN (SELECT k FROM b WHERE k > 0), k IN (SELECT k FROM nothing) FROM a;
SELECT id FROM a WHERE k NOT IN (SELECT k FROM b);
SELECT id FROM a WHERE k NOT IN (SELECT k FROM nothing);
SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE b.s = a.s);
SELECT id FROM a WHERE (k, s) IN (SELECT k, s FROM b);
SELECT id, x > ALL (SELECT y FROM b), id <= ANY (SELECT y FROM b WHERE b.k = a.k), k <> ALL (SELECT k FROM nothing) FROM a;
SELECT id FROM a WHERE EXISTS (SELECT * FROM b WHERE b.k = a.k AND b.y <> a.id) OR x IS NULL;
SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k);
SELECT id FROM a WHERE EXISTS (SELECT COUNT(*) FROM b WHERE b.k = a.k);
SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE EXISTS (SELECT 1 FROM a c WHERE c.k = b.k AND c.id > a.id));
SELECT id, (SELECT SUM(v) FROM (SELECT y AS v FROM b WHERE b.k = a.k UNION SELECT a.x UNION ALL SELECT 1)) FROM a;
SELECT id, (SELECT COUNT(*) FROM (SELECT k FROM b EXCEPT SELECT a.k)) FROM a;
SELECT id, (SELECT MAX(n) FROM (SELECT RANK() OVER (ORDER BY y) AS n FROM b WHERE b.id <= a.id)) FROM a;
SELECT id, (SELECT COUNT(DISTINCT y) FROM b WHERE b.id > a.id) FROM a;
SELECT id, (SELECT COUNT(*) FROM b LEFT JOIN (SELECT * FROM a c WHERE c.id < a.id) c USING (k)) FROM a;
SELECT id, (SELECT SUM(a.id + COALESCE(l.y, 0)) FROM (SELECT * FROM b WHERE y < a.id) l FULL JOIN a r USING (k) WHERE a.id > 1) FROM a;
SELECT k, (SELECT COUNT(*) FROM b WHERE b.k = a.k), (SELECT MIN(y) + SUM(a.x) FROM b) FROM a GROUP BY k;
SELECT k FROM a GROUP BY k HAVING SUM(x) > (SELECT AVG(y) * 4 FROM b WHERE b.k = a.k);
SELECT SUM((SELECT COUNT(*) FROM b WHERE b.k = a.k)) FROM a;
SELECT (SELECT COUNT(*) FROM b WHERE b.k = a.k) AS n, COUNT(*) FROM a GROUP BY n;
SELECT id FROM a ORDER BY (SELECT SUM(y) FROM b WHERE b.k = a.k) DESC, id;
SELECT id, SUM(id) OVER (PARTITION BY k IN (SELECT k FROM b)) FROM a;
SELECT id, CASE WHEN EXISTS (SELECT 1 FROM b WHERE b.s = a.s) THEN (SELECT MIN(y) FROM b) ELSE -1 END FROM a;
SELECT * FROM (VALUES ((SELECT MAX(x) FROM a), 'a'), (2, NULL)) t(n, s);
SELECT id FROM a ORDER BY id DESC LIMIT (SELECT MAX(k) FROM a) OFFSET (SELECT MIN(y) FROM b);
SELECT id FROM a ORDER BY id LIMIT (SELECT k FROM nothing) OFFSET 4;
WITH c AS (SELECT k, SUM(x) AS total FROM a GROUP BY k) SELECT * FROM c WHERE total = (SELECT MAX(total) FROM c);
WITH a AS (SELECT id + 1 AS id FROM a), c(n) AS (SELECT id * 2 FROM a) SELECT * FROM a JOIN c ON id = n;
SELECT id, (WITH c AS (SELECT y FROM b WHERE b.k = a.k) SELECT COUNT(*) FROM c, c d) FROM a;
WITH RECURSIVE t(n, f) AS (SELECT 1, 1::BIGINT UNION ALL SELECT n + 1, f * (n + 1) FROM t WHERE n < 20) SELECT * FROM t;
-- A cycle ends, since UNION adds no row twice.
WITH RECURSIVE t(n) AS (SELECT 1::BIGINT UNION SELECT y FROM t JOIN b ON b.k = t.n) SELECT * FROM t;
WITH RECURSIVE t(p, n) AS (SELECT 'a', 0 UNION ALL SELECT p || s, n + 1 FROM t, b WHERE n < 2 AND b.id < 2) SELECT p FROM t;
-- rows
SELECT a.id, b.id, (a.k, a.s) = (b.k, b.s), (a.k, a.s) <> (b.k, b.s), (a.k, a.s) IS DISTINCT FROM (b.k, b.s) FROM a, b;
SELECT a.id, b.id, (a.k, a.s, x) < (b.k, b.s, y), (a.k, a.s) <= (b.k, b.s), (a.k, a.f) > (b.k, b.f), (a.k, x) >= (b.k, y) FROM a, b;
SELECT id, (k, s) IN ((1, 'p'), (NULL, 'p')), (k, s) NOT IN ((2, 'q')), (k, x) BETWEEN (1, 10) AND (3, 0) FROM a;
SELECT id, (k, s) IN (SELECT k, s FROM b), (k, x) NOT IN (SELECT k, y FROM b), (k, x) < ANY (SELECT k, y FROM b) FROM a;
SELECT a.id, b.id FROM a JOIN b ON (a.k, a.s) = (b.k, b.s);
SELECT id IN () AS 'it''s', id NOT IN (), x'00fF', X'' FROM a;
-- recursion for each outer row
SELECT id, (WITH RECURSIVE t(n) AS (SELECT a.id UNION ALL SELECT n - 1 FROM t WHERE n > 0) SELECT SUM(n) FROM t) FROM a;
SELECT id, (WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n < a.k) SELECT COUNT(*) FROM t) FROM a;
SELECT id, n FROM a, LATERAL (WITH RECURSIVE t(n) AS (SELECT a.k UNION SELECT y FROM b JOIN t ON b.k = n) SELECT * FROM t);
SELECT id, n FROM a, LATERAL (WITH RECURSIVE t(n) AS (SELECT a.k UNION SELECT (SELECT MAX(y) FROM b WHERE b.k = n AND b.id < a.id) FROM t) SELECT * FROM t);
-- an aggregate of a derived table belongs to its own query, though the values come from outside
SELECT id, (SELECT SUM(v) FROM (SELECT a.k AS v FROM b) t) FROM a;
SELECT FIRST((SELECT MAX(y) FROM b WHERE b.k = a.k) ORDER BY id DESC), LAST((SELECT 1) ORDER BY id) FROM a;
-- a recursion without an end
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n * 2 FROM r WHERE n % 3 = 0 LIMIT 3 OFFSET 1;
