"""How many boxes each class has, and how large they are."""

from street_scenes import make_dataset

view = make_dataset().query("""
    SELECT CLASS_NAME(label) AS class, COUNT(*) AS boxes, AVG(BOX_AREA(box)) AS mean_area
    FROM dataset, UNNEST(labels, boxes) AS objects(label, box)
    GROUP BY label
    ORDER BY COUNT(*) DESC
""")
print(view)
