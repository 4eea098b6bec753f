"""Audio decodes to what PyAV gives, in the shape that was recorded."""

import io
import wave

import numpy as np
import pytest

import tql
from tests.storage.checking import assert_same, snapshot_of, stored
from tests.storage.media import samples_in, tone, write_audio
from tql.storage.codecs.audio import AudioCodec
from tql.storage.codecs.decoding import decode_sample
from tql.storage.codecs.tiling import encode_changed

FILES = [
    *(("wav", codec, 2, 44100) for codec in ("pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_f64le")),
    ("wav", "pcm_s16le", 6, 8000),
    ("flac", "flac", 1, 16000),
    ("mp3", "libmp3lame", 1, 22050),
    ("mp3", "libmp3lame", 2, 44100),
    ("ogg", "vorbis", 2, 44100),
    ("ogg", "libopus", 2, 48000),
    ("m4a", "aac", 2, 32000),
]


@pytest.mark.parametrize(("ending", "codec", "channels", "rate"), FILES)
def test_a_file_keeps_its_bytes_and_decodes_as_pyav_does(memory_url, tmp_path, ending, codec, channels, rate):
    path = write_audio(tmp_path / f"a.{ending}", tone(7001, channels), codec, rate)
    expected = samples_in(path)
    tensor = stored(memory_url, [tql.read(path), None], htype="audio")["x"]
    assert_same([tensor[0], tensor[0, 100:200, 0]], [expected, expected[100:200, 0]])
    assert tensor.sample_info(0) == {"shape": expected.shape, "sample_rate": rate} and tensor.sample_info(1) is None
    assert tensor.tobytes(0) == path.read_bytes()
    integers = stored(memory_url, [tql.read(path)], htype="audio", dtype="int16")["x"][0]
    assert integers.dtype == np.int16 and np.abs(integers / 32768 - expected).max() <= 1 / 32768


@pytest.mark.parametrize("compression", [None, "wav", "flac", "mp3", "ogg"])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_arrays_keep_their_length(memory_url, compression, dtype):
    scale = 32768 if dtype == "int16" else 1
    arrays = [
        (tone(length, channels) * scale).astype(dtype) for length, channels in [(9001, 2), (4800, 1), (3, 1), (0, 2)]
    ]
    options = {"htype": "audio", "dtype": dtype, "sample_compression": compression, "sample_rate": 48000}
    tensor = stored(memory_url, arrays, **options)["x"]
    assert [sample.shape for sample in tensor] == [array.shape for array in arrays]
    assert tensor.sample_info(1) == {"shape": (4800, 1), "sample_rate": 48000}
    allowed = 0.03 if compression in ("mp3", "ogg") else 2**-22 if (compression, scale) == ("flac", 1) else 0
    for row in (0, 1):
        assert np.abs(tensor[row] / scale - arrays[row] / scale).mean() <= allowed
        assert compression is None or samples_in(tensor.tobytes(row)).shape == arrays[row].shape


def test_an_encoded_array_is_a_wav_that_python_reads(memory_url):
    values = np.arange(-300, 300, dtype=np.int16)
    options = {"htype": "audio", "dtype": "int16", "sample_compression": "wav", "sample_rate": 8000}
    with wave.open(io.BytesIO(stored(memory_url, values[None], **options)["x"].tobytes(0))) as file:
        assert (file.getframerate(), file.getnchannels(), file.readframes(999)) == (8000, 1, values.tobytes())


@pytest.mark.parametrize("channels", [1, 2, 3, 8, 12])
def test_lossless_encoding_gives_noise_back(channels):
    noise, codec = np.random.default_rng(0).normal(size=(999, channels)).astype(np.float32), AudioCodec("mp3", 8000)
    assert_same([decode_sample(codec, codec.encode(noise, lossless=True), noise.dtype)], [noise])


def test_files_and_arrays_mix_at_a_stated_rate(memory_url, tmp_path):
    path, array = write_audio(tmp_path / "a.flac", tone(500, 1), "flac", 16000), tone(70, 1)
    for order in (1, -1):
        tensor = stored(memory_url, [tql.read(path), array[:, 0]][::order], htype="audio", sample_rate=16000)["x"]
        assert_same(tensor[:], [samples_in(path), array][::order])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (["file"], {"sample_rate": 8000}, "8000, but the file's is 16000"),
        ([[0.5], "file"], {}, "sample rate would be lost"),
        (["file", [0.5]], {}, "no sample rate"),
        ([np.array([900], np.int16)], {}, 'dtype="int16"'),
        ([[[[0.5]]]], {}, "shape"),
        ([[1.5]], {"sample_compression": "flac", "sample_rate": 8000}, "from -1 to 1"),
        ([[0.5]], {"sample_compression": "ogg", "sample_rate": 44100}, "48000"),
        ([[0.5]], {"sample_compression": "mp3", "sample_rate": 12345}, "mp3 cannot hold 1 channels at 12345 Hz"),
        ([tql.read(__file__)], {}, r"test_audio\.py: the bytes are not audio"),
    ],
)
def test_what_does_not_fit_is_refused(memory_url, tmp_path, samples, options, message):
    file = tql.read(write_audio(tmp_path / "a.wav", tone(50, 1), "pcm_s16le", 16000))
    with pytest.raises(tql.SampleError, match=message):
        stored(memory_url, [file if isinstance(each, str) else each for each in samples], htype="audio", **options)


@pytest.mark.parametrize("compression", ["wav", "flac", "mp3", "ogg"])
def test_one_array_always_becomes_the_same_bytes(memory_url, compression):
    options = {"htype": "audio", "sample_compression": compression, "sample_rate": 48000}
    tensor = stored(memory_url, [tone(9000, 2)] * 3, **options)["x"]
    assert len({tensor.tobytes(row) for row in range(3)}) == 1


@pytest.mark.parametrize("htype", ["audio", "sequence[audio]"])
def test_a_changed_sample_keeps_the_rate_of_its_file(memory_url, tmp_path, htype):
    file = tql.read(write_audio(tmp_path / "a.flac", tone(500, 1), "flac", 16000))
    changed = stored(memory_url, [file if htype == "audio" else [file]], htype=htype)["x"][0] / 3
    reader = snapshot_of(memory_url).readers["x"]
    sample = encode_changed(reader.codec, changed, reader.spec, reader.read_stored(range(1)).sample(0))
    assert_same([decode_sample(reader.codec, sample, changed.dtype)], [changed])
    facts = reader.codec.describe(sample.data, sample.hint)
    assert facts.get("items", [facts])[0]["sample_rate"] == 16000
