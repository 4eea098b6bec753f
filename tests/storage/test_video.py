"""Any part of a video equals that part of PyAV's decode from the start, and costs few bytes and reads."""

import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import tql
from tests.storage.checking import assert_same, stored
from tests.storage.media import av, frames_in, moving_frames, tone, write_audio, write_video
from tql.storage.codecs import video
from tql.storage.codecs.frame_index import FrameIndex

UINT8 = np.dtype(np.uint8)
CODEC = video.VideoCodec(None, 30)
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
UNEVEN_TIMES = np.cumsum(np.random.default_rng(0).integers(1, 6, 45))
VIDEOS = {
    "b_frames.mp4": {"options": B_FRAMES},
    "moov_first.mp4": {"options": B_FRAMES, "muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"options": B_FRAMES, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "open_gop.mp4": {"options": OPEN_GOP},
    "edit_list.mp4": {"options": B_FRAMES, "times": np.arange(45) - 13},
    "edit_list_open_gop.mp4": {"options": OPEN_GOP, "times": np.arange(45) - 9},
    "variable_rate.mp4": {"options": B_FRAMES, "times": UNEVEN_TIMES},
    "sound.mp4": {"options": B_FRAMES, "sound": "aac"},
    "ten_bits.mp4": {"options": B_FRAMES, "pixels": "yuv420p10le"},
    "bt709.mp4": {"options": {"colorspace": "bt709", "color_range": "pc"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=none:open-gop=1"}},
    "photos.mov": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "open_gop.mkv": {"options": OPEN_GOP, "sound": "flac"},
    "variable_rate.mkv": {"options": B_FRAMES, "times": UNEVEN_TIMES},
    "ffv1.mkv": {"codec": "ffv1", "options": {"colorspace": "bt709"}},
    "vp8.webm": {"codec": "libvpx", "options": {"auto-alt-ref": "1", "lag-in-frames": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "8"}, "sound": "libopus"},
    "b_frames.avi": {"codec": "mpeg4", "options": {"bf": "2"}, "sound": "libmp3lame"},
    "dropped_frames.avi": {"codec": "mpeg4", "times": UNEVEN_TIMES},
    "h264.avi": {"options": B_FRAMES},
}
# Their key frames do not make a whole picture, or their packets are in pieces.
UNSEEKABLE = {
    "intra_refresh.mp4": {"options": {"x264-params": "intra-refresh=1:scenecut=0"}},
    "broadcast.ts": {"options": B_FRAMES},
}
KEYS = [
    *((key,) for key in np.s_[:, 8:23, 3::11, ::-1, -4:, 25:5:-7, -1, 9:9, 20:999, ...]),
    *np.s_[(12, 3), (..., 0), (None, 11), (-2, 1, 2, 0)],
    np.s_[9:12, 4:20, ::-2, 1],
    np.s_[..., 11:13, :, :, :],
]


class Counting:
    def __init__(self, data, failure=None, fails_at=0):
        self.data, self.reads, self.failure, self.fails_at = data, [], failure, fails_at

    def __len__(self):
        return len(self.data)

    def __getitem__(self, part):
        if self.failure and len(self.reads) == self.fails_at:
            raise self.failure
        self.reads.append(len(self.data[part]))
        return self.data[part]


def part_of(sample, key, source=None):
    return CODEC.decode_part(source or sample.data, sample.hint, sample.shape, UINT8, key)


@pytest.mark.parametrize("name", VIDEOS | UNSEEKABLE)
def test_every_part_is_what_a_decode_from_the_start_gives(memory_url, tmp_path, name):
    path = write_video(tmp_path / name, moving_frames(45, 64, 96), **(VIDEOS | UNSEEKABLE)[name])
    expected = frames_in(path)
    assert (len(expected) < 45) == name.startswith("edit_list")
    tensor = stored(memory_url, [tql.read(path)], htype="video")["x"]
    assert tensor.shapes().tolist() == [list(expected.shape)] and tensor.tobytes(0) == path.read_bytes()
    assert_same([tensor[0]], [expected])
    assert_same([tensor[0, *key] for key in KEYS], [expected[key] for key in KEYS])
    assert_same([tensor[0, at] for at in range(len(expected))], expected)


@pytest.mark.parametrize("name", VIDEOS)
def test_a_frame_takes_two_reads_and_never_the_whole_file(tmp_path, name):
    file = write_video(tmp_path / name, moving_frames(45, 64, 96), **VIDEOS[name]).read_bytes()
    sample = video.inspect(file)
    for at in range(sample.shape[0]):
        source = Counting(sample.data)
        part_of(sample, (at,), source)
        assert len(source.reads) == 2 and source.reads[1] < 0.75 * len(file), at


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    frames = np.random.default_rng(0).integers(256, size=(400, 64, 96, 3), dtype=np.uint8)
    options = {"preset": "ultrafast", "qp": "10", **B_FRAMES}
    path = write_video(tmp_path_factory.mktemp("video") / "long.mp4", frames, options=options, sound="aac")
    return video.inspect(path.read_bytes()), frames_in(path)


@pytest.mark.parametrize(("key", "reads", "share"), [(np.s_[203:211], 2, 0.06), (np.s_[5::190], 4, 0.08)])
def test_a_clip_reads_a_small_share_of_a_long_video(long_video, key, reads, share):
    sample, expected = long_video
    source = Counting(sample.data)
    assert_same([part_of(sample, (key,), source)], [expected[key]])
    assert len(source.reads) == reads and sum(source.reads) < share * len(sample.data)
    assert sample.hint < 16 * len(expected)


@pytest.mark.parametrize("failure", [tql.CorruptionError("a flipped bit"), tql.StorageError("no network")])
@pytest.mark.parametrize("fails_at", [0, 1])
def test_a_storage_error_comes_through_as_itself(long_video, failure, fails_at):
    with pytest.raises(tql.StorageError) as caught:
        part_of(long_video[0], np.s_[50:55,], Counting(long_video[0].data, failure, fails_at))
    assert caught.value is failure


def test_a_false_key_frame_costs_time_and_never_gives_other_pixels(long_video):
    sample, expected = long_video
    index = FrameIndex.unpack(sample.data[-sample.hint :])
    packed = replace(index, frames=index.frames[:, [1, 1, 2]]).pack()
    lying = replace(sample, data=sample.data[: -sample.hint] + packed, hint=len(packed))
    assert_same([part_of(lying, np.s_[13:17,])], [expected[13:17]])


@pytest.mark.parametrize("compression", [None, "mkv", "mp4", "webm", "avi"])
@pytest.mark.parametrize("size", [(32, 48), (17, 21), (1, 1)])
def test_arrays_are_plain_or_encoded(memory_url, compression, size):
    ramp = np.add.outer(np.arange(size[0]), np.arange(size[1]))
    frames = (np.add.outer(np.arange(35) * 2, ramp)[..., None] + [0, 40, 80]).astype(np.uint8)
    tensor = stored(memory_url, [frames, None, frames[:0]], htype="video", sample_compression=compression, fps=12)["x"]
    assert tensor[0].shape == frames.shape and tensor[1, 3] is None and tensor[2].shape == frames[:0].shape
    assert np.abs(tensor[0].astype(int) - frames).mean() <= (0 if compression in (None, "mkv") else 4)
    assert_same([tensor[0, 31:2:-3, :5]], [tensor[0][31:2:-3, :5]])
    assert tensor.sample_info(0)["fps"] == 12
    if compression:
        assert_same([tensor[0]], [frames_in(tensor.tobytes(0))])
    else:
        assert tensor.tobytes(0) == frames.tobytes()


@pytest.mark.parametrize("shape", [(3, 1, 1, 3), (40, 7, 5, 3), (2, 64, 64, 3), (0, 4, 4, 3)])
def test_lossless_encoding_gives_noise_back(shape):
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert_same([part_of(video.VideoCodec("mp4", 30).encode(frames, lossless=True), (...,))], [frames])


def test_files_follow_arrays_and_serve_queries_and_batches(memory_url, tmp_path):
    path, plain = write_video(tmp_path / "a.mp4", moving_frames(20), sound="aac"), moving_frames(20, seed=1)
    ds = stored(memory_url, [plain, tql.read(path)], htype="video", max_chunk_size=5000)
    expected = np.stack([plain, frames_in(path)])
    assert ds["x"].tobytes(1) == path.read_bytes()
    assert_same([ds["x"][:, 3:6], next(iter(ds.batches(2)))["x"]], [expected[:, 3:6], expected])
    assert_same(ds.query("SELECT x[4, :2] AS y WHERE SHAPE(x)[0] = 20")["y"][:], expected[:, 4, :2])
    facts = {"codec": "h264", "fps": 25.0, "duration": 0.8, "rotation": 0, "has_audio": True}
    assert ds["x"].sample_info(1) == {"shape": (20, 32, 48, 3), **facts}
    for key in (20, -21, (0, 32), (0, 0, 0, 0, 0), np.s_[::0], np.s_[..., ...]):
        with pytest.raises(tql.OutOfRangeError):
            ds["x"][1, *(key if isinstance(key, tuple) else (key,))]


def test_what_is_no_video_is_refused_by_name(memory_url, tmp_path):
    whole = write_video(tmp_path / "whole.mp4", moving_frames(20)).read_bytes()
    sound = write_audio(tmp_path / "sound.m4a", tone(5000, 1), "aac", 16000).read_bytes()
    for data in (b"", b"<html>Not found</html>", whole[: len(whole) // 2], sound):
        (tmp_path / "bad.mp4").write_bytes(data)
        with pytest.raises(tql.SampleError, match=r'tensor "x", row 0: .*bad\.mp4: '):
            stored(memory_url, [tql.read(tmp_path / "bad.mp4")], htype="video")


def test_a_playlist_does_not_open_the_file_that_it_names(memory_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mkv", moving_frames(5))
    playlist = b"ffconcat version 1.0\nfile other.mkv\n"
    assert len(frames_in(playlist)) == 5  # PyAV alone follows it
    (tmp_path / "list.mp4").write_bytes(playlist)
    for htype in ("video", "audio"):
        with pytest.raises(tql.SampleError, match="one of the formats"):
            stored(memory_url, [tql.read("list.mp4")], htype=htype)
    with pytest.raises(tql.SampleError, match="one of the formats"):
        CODEC.decode_into(playlist + b"index", 5, np.empty((5, 32, 48, 3), np.uint8))


def test_frames_that_change_size_are_refused(memory_url, tmp_path):
    halves = [write_video(tmp_path / f"{size}.ts", moving_frames(5, size, size)).read_bytes() for size in (32, 48)]
    (tmp_path / "both.ts").write_bytes(b"".join(halves))
    with pytest.raises(tql.SampleError, match="changes at frame 5"):
        stored(memory_url, [tql.read(tmp_path / "both.ts")], htype="video")


@pytest.mark.parametrize(("htype", "module"), [("video", av.__name__), ("audio", av.__name__), ("dicom", "pydicom")])
def test_a_missing_library_names_its_extra(memory_url, monkeypatch, htype, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tql.UnsupportedError, match=f'"{htype}" extra'):
        stored(memory_url, [tql.read(__file__)], htype=htype)


def test_plain_videos_import_no_library():
    code = """import sys, numpy, tql
with tql.create("mem://plain") as ds:
    ds.create_tensor("x", htype="video")
    ds.append({"x": numpy.ones((2, 2, 2, 3))})
assert ds["x"][0, 1].sum() == 12 and not {"av", "pydicom"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_forked_process_decodes_after_its_parent_has():
    code = """import gc, os, signal, numpy, tql
with tql.create("mem://forked") as ds:
    ds.create_tensor("x", htype="video", sample_compression="mp4")
    ds.extend({"x": numpy.zeros((2, 3, 256, 256, 3), numpy.uint8)})
ds["x"][0, 1], ds["x"][:], list(ds.batches(1))
if not os.fork():
    signal.alarm(20)
    ds["x"][0, 1], ds["x"][0], gc.collect()
    os._exit(0)
assert os.wait()[1] == 0"""
    assert subprocess.run([sys.executable, "-c", code], check=False, timeout=60).returncode == 0


@pytest.mark.parametrize("compression", video.ENCODERS)
def test_one_array_always_becomes_the_same_bytes(memory_url, compression):
    tensor = stored(memory_url, [moving_frames(12, 96, 128)] * 3, htype="video", sample_compression=compression)["x"]
    assert len({tensor.tobytes(row) for row in range(3)}) == 1


def test_a_gray_array_and_a_fractional_rate_make_a_file_that_pyav_reads(memory_url):
    gray, rate = moving_frames(4)[..., 0], Fraction(30000, 1001)
    tensor = stored(memory_url, [gray], htype="video", sample_compression="mkv", fps=rate)["x"]
    assert_same([frames_in(tensor.tobytes(0))], [np.stack([gray] * 3, axis=-1)])
    assert tensor.sample_info(0)["fps"] == pytest.approx(float(rate))
