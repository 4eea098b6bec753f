"""A sample in which every class is about as frequent as any other, and which the same seed draws again."""

from street_scenes import make_dataset

view = make_dataset().query("""
    SELECT images, labels[0] AS label
    SAMPLE BY 1 / COUNT(*) OVER (PARTITION BY label) LIMIT 1000 SEED 0
""")
print(view.query("SELECT label, COUNT(*) AS photos GROUP BY label"))
print(next(iter(view.batches(32)))["images"].shape)
