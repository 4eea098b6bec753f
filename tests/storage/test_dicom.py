"""The files that come with pydicom decode as pydicom decodes them."""

import json
from pathlib import Path

import numpy as np
import pytest

import tql
from tests.storage.checking import assert_same, stored

pydicom = pytest.importorskip("pydicom")
FOLDER = Path(pydicom.__file__).parent / "data" / "test_files"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pixels(name):
    array = pydicom.dcmread(FOLDER / name).pixel_array
    return array.astype(array.dtype.newbyteorder("="))


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.dcm")))
def test_a_file_decodes_or_is_refused_as_by_pydicom(memory_url, name):
    try:
        expected = pixels(name)
    except Exception:
        with pytest.raises(tql.SampleError, match="DICOM"):
            stored(memory_url, [tql.read(FOLDER / name)], htype="dicom")
        return
    tensor = stored(memory_url, [tql.read(FOLDER / name)], htype="dicom")["x"]
    assert_same([tensor[0]], [expected])
    assert tensor.dtype == expected.dtype and tensor.tobytes(0) == (FOLDER / name).read_bytes()
    info = tensor.sample_info(0)
    assert info["shape"] == expected.shape and info["tags"]["Rows"] in expected.shape and json.dumps(info)


def test_tags_are_plain_values(memory_url):
    tags = stored(memory_url, [tql.read(FOLDER / "CT_small.dcm")], htype="dicom")["x"].sample_info(0)["tags"]
    assert (tags["Modality"], tags["PixelSpacing"], tags["RescaleIntercept"]) == ("CT", [0.661468] * 2, -1024)
    assert tags["PatientName"] == "CompressedSamples^CT1" and "PixelData" not in tags
    assert tags["OtherPatientIDsSequence"][0]["PatientID"] == "ABCD1234"


def test_files_of_other_ranks_and_dtypes_mix_on_request(memory_url):
    names = ["CT_small.dcm", "SC_rgb_rle_2frame.dcm", "rtdose.dcm"]
    files = [tql.read(FOLDER / name) for name in names]
    with pytest.raises(tql.SampleError, match="all_axes=True"):
        stored(memory_url, files, htype="dicom")
    with pytest.raises(tql.SampleError, match=r"rtdose\.dcm: int16 cannot hold"):
        stored(memory_url, files, htype="dicom", all_axes=True)
    tensor = stored(memory_url, files, htype="dicom", all_axes=True, dtype="int32")["x"]
    ct, colour, dose = (pixels(name).astype(np.int32) for name in names)
    assert_same(tensor[:], [ct[None, ..., None], colour, dose[..., None]])


def test_an_array_is_refused(memory_url):
    with pytest.raises(tql.UnsupportedError, match="holds files"):
        stored(memory_url, [np.zeros((2, 2), np.int16)], htype="dicom")


def test_dcm_names_the_only_compression(memory_url):
    tensor = stored(memory_url, [tql.read(FOLDER / "CT_small.dcm")], htype="dicom", sample_compression="dcm")["x"]
    assert_same([tensor[0]], [pixels("CT_small.dcm")])
