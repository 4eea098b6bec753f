"""The photos whose boxes a model gets most wrong. No image is read until the view is."""

from street_scenes import make_dataset

view = make_dataset().query("""
    SELECT id, images, IOU(boxes, model.boxes) AS overlap
    ORDER BY overlap
    LIMIT 10
""")
print(view)
