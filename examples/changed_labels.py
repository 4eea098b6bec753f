"""The labels that changed between two commits, with their old and new names."""

from street_scenes import make_dataset

ds = make_dataset()
ds.tag("first-pass")
ds["labels"][7] = ["dog", "dog"]
ds.query("UPDATE dataset SET labels = IF(labels = 'bicycle', 1, labels) WHERE id < 12")
ds.commit("Review the first photos")

view = ds.query("""
    SELECT id, CLASS_NAME(old.labels) AS before, CLASS_NAME(new.labels) AS after
    FROM dataset VERSION 'first-pass' AS old JOIN dataset AS new USING (id)
    WHERE CASE WHEN LEN(old.labels) = LEN(new.labels) THEN ANY(old.labels != new.labels) ELSE TRUE END
""")
print(view)
