"""Among the photos with a person, those that best match both an embedding and some words."""

from street_scenes import make_dataset

ds = make_dataset()
ds.create_index("embedding", "vector")
ds.create_index("caption", "text")

# The two scores have different scales, so their ranks are combined.
view = ds.query(
    """
    WITH by_look AS (
        SELECT id, COSINE_SIMILARITY(embedding, $look) AS score
        WHERE CONTAINS(labels, 'person') ORDER BY score DESC LIMIT 50 APPROXIMATE
    ), by_words AS (
        SELECT id, BM25_SIMILARITY(caption, $words) AS score
        WHERE CONTAINS(labels, 'person') AND score > 0 ORDER BY score DESC LIMIT 50
    ), ranks AS (
        SELECT id, RANK() OVER (ORDER BY score DESC) AS place FROM by_look
        UNION ALL
        SELECT id, RANK() OVER (ORDER BY score DESC) FROM by_words
    )
    SELECT id, caption, images, relevance
    FROM (SELECT id, SUM(1 / (60 + place)) AS relevance FROM ranks GROUP BY id) JOIN dataset USING (id)
    ORDER BY relevance DESC LIMIT 5
    """,
    {"look": ds.query("SELECT embedding WHERE labels[0] = 'dog'")[0]["embedding"], "words": "dog at night"},
)
print(view)
