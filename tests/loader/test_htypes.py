"""Every htype, against what was written or what the format's own library decodes."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import tql
from tests.storage import media, rich
from tests.storage.nested import unnested

FILES = ["photo", "linked", "video", "scan"]


def upright(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Five full rows and then one of NULLs, what was written, and what should be read."""
    import pydicom

    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("everything")
    written = {name: [draw(rng, folder) for _ in range(5)] for name, (_, draw) in rich.TENSORS.items()}
    paths = {
        name: [make(rng, folder) for _ in range(5)] for name, make in [("photo", rich.photo), ("video", rich.clip)]
    }
    paths |= {"linked": paths["photo"][::-1], "scan": [rich.DICOM] * 5}
    written |= {name: list(map(tql.link if name == "linked" else tql.read, paths[name])) for name in FILES}
    with tql.create(folder / "data") as ds:
        rich.create_tensors(ds)
        ds.extend({name: [*values, None] for name, values in written.items()})
    decoders = [upright, upright, media.frames_in, lambda path: pydicom.dcmread(path).pixel_array]
    expected = written | {name: list(map(decode, paths[name])) for name, decode in zip(FILES, decoders, strict=True)}
    expected |= {name: [each.astype(np.float32) for each in written[name]] for name in ("vector", "boxes")}
    expected["label"] = ["abc".index(name) for name in written["label"]]
    return ds, paths, {name: [*unnested(values), None] for name, values in expected.items()}


def samples(batches, name):
    """As plain lists, without padding."""
    found = []
    for batch in batches:
        for at, sample in enumerate(batch[name]):
            if (lengths := batch.get(f"{name}_lengths")) is not None:
                sample = sample[tuple(map(slice, np.atleast_1d(lengths[at].tolist())))]
            found.append(unnested(sample))
    return found


@pytest.mark.parametrize("way", ["batches", "pytorch"])
@pytest.mark.parametrize("rows", [[4, 0, 3, 3, 1], [4, 5, 0, 2]], ids=["full", "with NULLs"])
@pytest.mark.parametrize(
    "options",
    [{}, {"ragged": "pad"}, {"transform": dict, "ragged": "pad"}, {"transform": dict, "scheduler": "processes"}],
    ids=["plain", "padded", "transformed", "processes"],
)
def test_every_htype_loads(everything, way, rows, options):
    ds, _, expected = everything
    batches = list(getattr(ds[: max(rows) + 1], way)(2, sampler=rows, num_workers=2, **options))
    for name, values in expected.items():
        assert samples(batches, name) == [values[row] for row in rows], name
        assert len({type(batch[name]) for batch in batches}) == 1, name
    if 5 not in rows:
        assert isinstance(batches[0]["video"], torch.Tensor if way == "pytorch" else np.ndarray)


@pytest.mark.parametrize("ragged", ["list", "pad"])
def test_every_htype_has_an_empty_batch(everything, ragged):
    (full,), (empty,) = (everything[0][:1].pytorch(rank=r, world_size=2, tail="exact", ragged=ragged) for r in range(2))
    assert list(empty) == list(full)
    for name, value in full.items():
        assert len(empty[name]) == 0 and type(empty[name]) is type(value), name
        assert type(value) is list or (empty[name].dtype, empty[name].ndim) == (value.dtype, value.ndim), name


@pytest.mark.parametrize("transform", [None, dict])
def test_raw_gives_the_files(everything, transform):
    ds, paths, expected = everything
    names, rows = [*FILES, "audio", "segments"], [3, 5, 0, 3]
    batches = list(ds.pytorch(3, sampler=rows, tensors=names, raw=names, transform=transform))
    for name in FILES:
        assert samples(batches, name) == [None if row == 5 else paths[name][row].read_bytes() for row in rows]
    assert media.samples_in(batches[0]["audio"][0]).tolist() == expected["audio"][3]
    assert upright(io.BytesIO(batches[0]["segments"][0])).tolist() == expected["segments"][3]


def test_raw_follows_a_renamed_tensor_but_not_a_computed_one(everything):
    ds, paths, _ = everything
    view = ds[:2].query("SELECT photo AS file, photo[:2] AS part UNION ALL SELECT photo, photo LIMIT 4")
    assert samples(view.batches(3, raw=["file"]), "file") == [path.read_bytes() for path in paths["photo"][:2]] * 2
    with pytest.raises(tql.ArgumentError, match='"part", which is not a tensor of files'):
        view.batches(raw=["part"])


def test_clips_of_videos_and_sounds(tmp_path, plan):
    videos = [media.write_video(tmp_path / f"{n}.mp4", media.moving_frames(22 + n, seed=n)) for n in range(3)]
    sounds = [
        media.write_audio(tmp_path / f"{n}.flac", media.tone(900 + n, 2) / (n + 1), "flac", 8000) for n in range(3)
    ]
    with tql.create(tmp_path / "data") as ds:
        ds.create_tensor("id")
        ds.create_tensor("video", htype="video")
        ds.create_tensor("audio", htype="audio")
        ds.extend({"id": range(3), "video": list(map(tql.read, videos)), "audio": list(map(tql.read, sounds))})
    view = ds.query("SELECT id, video[8 + id:16 + id:2] AS clip, video[-1] AS last, audio[100:400] AS sound, audio")
    (batch,) = view.pytorch(3, shuffle=plan, raw=["audio"])
    assert batch["clip"].shape == (3, 4, 32, 48, 3) and batch["sound"].shape == (3, 300, 2)
    for at, row in enumerate(batch["id"].tolist()):
        frames = media.frames_in(videos[row])
        assert np.array_equal(batch["clip"][at], frames[8 + row : 16 + row : 2])
        assert np.array_equal(batch["last"][at], frames[-1])
        assert np.array_equal(batch["sound"][at], media.samples_in(sounds[row])[100:400])
        assert batch["audio"][at] == sounds[row].read_bytes()
