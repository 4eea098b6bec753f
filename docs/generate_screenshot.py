"""Makes viewer.png: python -m docs.generate_screenshot

The photos come with scikit-image, and viewer.md credits them. Their boxes are model-labelled, and the "predictions"
are those boxes moved at random.
"""

from __future__ import annotations

import io
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import skimage.data
from PIL import Image

import tql
from tests.browser import chromium, drawn
from tql.viewer.server import start

# Left, top, right and bottom.
OBJECTS = {
    "astronaut": [("person", 22, 14, 366, 510), ("helmet", 280, 343, 506, 510), ("rocket", 354, 2, 466, 282)],
    "coffee": [("cup", 171, 17, 411, 306), ("spoon", 324, 66, 426, 327), ("saucer", 75, 74, 481, 390)],
    "cat": [("eye", 134, 85, 210, 148), ("eye", 298, 108, 344, 164), ("nose", 230, 226, 293, 268)],
    "rocket": [("rocket", 305, 125, 339, 408), ("tower", 176, 122, 212, 424), ("tower", 433, 122, 470, 424)],
    "camera": [("person", 2, 62, 332, 510), ("camera", 258, 137, 326, 188), ("tripod", 230, 196, 408, 510)],
    "retina": [("optic disc", 110, 520, 340, 770), ("macula", 570, 570, 850, 830)],
}
QUERY = 'SELECT * WHERE MAX("model/scores") > 0.8 AND LEN(boxes) > 1'


def photos(url: str) -> tql.Dataset:
    random = np.random.default_rng(1)
    ds = tql.create(url)
    ds.create_tensor("images", htype="image", sample_compression="jpeg")
    ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
    ds.create_tensor("labels", htype="class_label")
    for name, objects in OBJECTS.items():
        image = np.asarray(Image.fromarray(getattr(skimage.data, name)()).convert("RGB"))
        ds.append({"images": image, "boxes": [box for _, *box in objects], "labels": [each[0] for each in objects]})
    ds.commit("Import the photos")
    ds.tag("v1")
    ds.create_tensor("model/boxes", htype="bbox", box_format="xyxy")
    ds.create_tensor("model/labels", htype="class_label")
    ds.create_tensor("model/scores", dtype="float32")
    for row, objects in enumerate(OBJECTS.values()):
        ds["model/boxes"][row] = ds["boxes"][row][:2] + random.normal(0, 7, (2, 4)).round()
        ds["model/labels"][row] = [each[0] for each in objects[:2]]
        ds["model/scores"][row] = random.uniform([0.85, 0.5], 0.99).round(2)
    ds.commit("Add predictions")
    return ds


def main() -> None:
    with start(photos("mem://photos")) as viewer, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 776})
        page.goto(f"{viewer.url}?{urlencode({'q': QUERY})}")
        page.get_by_label("Size of cards").fill("300")
        drawn(page)
        page.locator("#query-copy .keyword").first.wait_for()
        page.get_by_label("Size of cards").blur()
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    palette = picture.quantize(256, kmeans=3)  # which keeps the file small
    picture.quantize(palette=palette).save(Path(__file__).with_name("viewer.png"), optimize=True)


if __name__ == "__main__":
    main()
