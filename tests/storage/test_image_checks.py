import io

import numpy as np
import pytest
from PIL import Image

import tql
from tql.engine.execution.settings import configured
from tql.engine.kernels.file_reading import read_surveyed
from tql.storage.codecs.files import FileSample
from tql.storage.codecs.image_checks import damaged_images
from tql.storage.codecs.jpeg_segments import SurveyedFiles, survey_of


def saved(seed, mode="RGB", format="JPEG", **options):
    rng, output = np.random.default_rng(seed), io.BytesIO()
    pixels = rng.integers(0, 256, (*rng.integers(20, 70, 2), 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(output, format, **options)
    return output.getvalue()


def turned(code):
    (exif := Image.Exif())[0x0112] = code
    return exif


JPEG_OPTIONS = [{}, {"mode": "L"}, {"progressive": True}, {"quality": 1}, {"restart_marker_rows": 1}, {"mode": "CMYK"}]
JPEG_OPTIONS += [{"exif": turned(6)}, {"comment": b"\xff\xda\xff\xd9" * 3000}, {"optimize": True, "subsampling": 0}]
JPEGS = [saved(seed, **options) for seed, options in enumerate(JPEG_OPTIONS * 2)]


def damaged(files, decode_all=False):
    return [at for at, _ in damaged_images(SurveyedFiles(FileSample("", each) for each in files), decode_all)]


def test_sound_files_need_no_decoding():
    assert survey_of([*JPEGS, JPEGS[0] + b"a camera's trailer"]).is_whole.all()
    assert damaged([*JPEGS, saved(0, format="PNG"), saved(0, format="WEBP")]) == []


@pytest.mark.parametrize(("verify", "fusion"), [("header", "never"), ("structure", "never"), ("structure", "always")])
def test_many_files_at_once_get_the_shapes_and_pixels_that_each_gets_alone(tmp_path, verify, fusion):
    files = [*JPEGS, saved(1, format="PNG"), *JPEGS]
    for at, data in enumerate(files):
        (tmp_path / f"{at:02}.jpg").write_bytes(data)
    with configured(fusion=fusion):
        together = tql.ingest(tmp_path, tmp_path / "together", verify=verify)
    with tql.create(tmp_path / "alone") as alone:
        alone.create_tensor("images", htype="image")
        for data in files:
            alone.append({"images": FileSample("a file", data)})
    assert together["images"].shapes().tolist() == alone["images"].shapes().tolist()
    assert together.to_arrow().equals(alone.to_arrow())


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_file_that_was_cut_or_overwritten_is_found_as_by_decoding(format):
    rng, files = np.random.default_rng(0), []
    for data in JPEGS[:5] if format == "JPEG" else [saved(seed, format="PNG") for seed in range(5)]:
        for at in rng.integers(0, len(data), 30):
            files += [data[:at], data[:at] + bytes(len(data) - at), data[:at] + rng.bytes(2000) + data[at + 2000 :]]
    by_decoding = damaged(files, decode_all=True)
    assert damaged(files) == by_decoding and len(by_decoding) > len(files) / 2


def test_no_bytes_lead_the_survey_astray():
    rng = np.random.default_rng(1)
    for _ in range(100):
        files = [bytearray(JPEGS[at][: rng.integers(700)]) for at in rng.integers(0, 6, 4)]
        for file in files:
            for at in rng.integers(0, len(file), 3) if file else ():
                file[at] = rng.choice([0, 0xFF, 0xC0, 0xDA, 0xD9])
        together, alone = survey_of(files), [survey_of([file]) for file in files]
        assert together.frames.tolist() == [each.frames[0].tolist() for each in alone]
        assert together.is_whole.tolist() == [each.is_whole[0] for each in alone]


def test_the_kernel_reads_and_surveys_as_numpy_does(tmp_path):
    rng, files = np.random.default_rng(2), [b"", b"\xff", saved(0, format="PNG"), *JPEGS]
    for data in JPEGS * 30:
        files.append(file := bytearray(data[: rng.choice([len(data), rng.integers(1, len(data))])]))
        for at in rng.integers(0, rng.choice([min(700, len(file)), len(file)]), 2):
            file[at] = rng.choice([0, 0xFF, 0xC0, 0xDA, 0xD9])
    paths = [str(tmp_path / f"é{at}") for at in range(len(files))]
    for at, data in enumerate(files):
        (tmp_path / f"é{at}").write_bytes(data)
    with configured(fusion="always"):
        read, survey = read_surveyed([*paths, str(tmp_path / "missing"), paths[0]], 1 << 24)
        assert len(read_surveyed(paths, len(files[2]) + 2)[0]) == 3 and not read_surveyed([str(tmp_path)], 99)[0]
    assert read == files and 0.1 < survey.is_whole.mean() < 0.9
    assert [each.tolist() for each in survey] == [each.tolist() for each in survey_of(files)]
