"""Small files for the tests of importers."""

import io
import wave

import numpy as np
from PIL import Image


def picture(seed, kind="jpeg", size=(8, 6)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def sound(samples):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.arange(samples, dtype="<i2").tobytes())
    return file.getvalue()
