"""JPEGs that are decoded together have the pixels that Pillow gives for each."""

import io

import numpy as np
import pytest
from PIL import Image

import tql

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)


def jpeg(mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(output := io.BytesIO(), "jpeg", **options)
    return output.getvalue()


def stored(folder, files):
    with tql.create(folder / "data") as ds:
        ds.create_tensor("images", htype="image", sample_compression="jpeg")
        for number, file in enumerate(files):
            (path := folder / f"{number}.jpg").write_bytes(file)
            ds.append({"images": tql.read(path)})
    return ds


def test_other_kinds_among_ordinary_ones(tmp_path):
    thumbnail = jpeg(quality=10)  # of the image's own size, in a comment
    files = [jpeg(), jpeg("L"), jpeg(progressive=True), jpeg("CMYK"), jpeg("CMYK", comment=thumbnail)]
    files += [jpeg(comment=thumbnail), jpeg(subsampling=0), jpeg()]
    expected = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
    assert np.array_equal(stored(tmp_path, files)["images"].numpy(), expected)


def test_a_truncated_one_is_named_and_those_after_it_are_decoded(tmp_path):
    ds = stored(tmp_path, [jpeg(), jpeg(), jpeg()[:-150], jpeg(quality=30)])
    with pytest.raises(tql.SampleError, match="row 2"):
        ds["images"].numpy()
    with pytest.warns(match="row 2"):
        (batch,) = ds.batches(4, on_error="skip")
    assert np.array_equal(batch["images"][-1], Image.open(io.BytesIO(jpeg(quality=30))))
