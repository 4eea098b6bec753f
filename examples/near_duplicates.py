"""Pairs of photos whose embeddings almost coincide. The join tests every pair, so it suits thousands of rows."""

from street_scenes import make_dataset

view = make_dataset().query("""
    SELECT a.id AS first, b.id AS second, COSINE_SIMILARITY(a.embedding, b.embedding) AS similarity
    FROM dataset AS a JOIN dataset AS b ON a.id < b.id
    WHERE similarity > 0.98
""")
print(view)
