"""A reader that follows docs/format.md and imports nothing from TQL."""

import io
import json
import math

import numpy as np
from PIL import Image
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

UPRIGHT = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[:, ::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[::-1],
}


def read_dataset(objects):
    """Every tensor's samples, hidden ones too, from a dict of key to bytes."""
    marker = read_record(objects["dataset.json"])
    assert (marker["format"], marker["version"]) == ("tql", 1)
    refs = read_record(objects[min(key for key in objects if key.startswith("refs/"))])
    assert refs["features"] == [] and refs["dataset"] == marker["id"]
    commit = read_record(objects[f"commits/{refs['branches']['main']}"])
    tensors = {t["spec"]["name"]: list(read_entries(objects, t["spec"], t["index"])) for t in commit["tensors"]}
    assert all(len(samples) == commit["rows"] for samples in tensors.values())
    return tensors


def read_record(data):
    record = json.loads(data)
    assert record["checksum"] == xxh3_64_hexdigest(data[38:-2])
    return record["body"]


def read_entries(objects, spec, entries):
    for entry in entries:
        if "page" in entry:
            page = objects[f"tensors/{spec['id']}/index/{entry['page']}"]
            assert json.loads(page)["checksum"] == entry["checksum"]
            yield from read_entries(objects, spec, read_record(page))
        elif "chunk" in entry:
            yield from read_chunk(objects[f"tensors/{spec['id']}/chunks/{entry['chunk']}"], spec, entry)
        elif "first" in entry:
            first, step = (np.array(entry[key], spec["dtype"]) for key in ("first", "step"))
            yield from (first + row * step for row in range(entry["rows"]))
        else:
            yield from [None] * entry["rows"]


def read_chunk(data, spec, entry):
    header, payload = data[: entry["header_size"]], data[entry["header_size"] :]
    assert len(data) == entry["size"] and header[:4] == b"TQLC"
    assert xxh3_64_hexdigest(header) == entry["header_checksum"]
    position = 8 + int.from_bytes(header[4:8], "little")
    about, arrays = json.loads(header[8:position]), {}
    for name, dtype, shape in about["arrays"]:
        position += -position % 64
        arrays[name] = np.frombuffer(header, dtype, math.prod(shape), position).reshape(shape)
        position += arrays[name].nbytes
    ends = arrays["block_ends"].tolist()
    blocks = [payload[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    assert list(map(xxh3_64_intdigest, blocks)) == arrays["block_checksums"].tolist()
    shapes = arrays["shapes"].tolist() if "shapes" in arrays else [about["shape"]] * about["rows"]
    values, start = None if about["encoding"] == "files" else read_values(about, payload, spec), 0
    for row, shape in enumerate(shapes):
        if "valid" in arrays and not arrays["valid"][row // 8] >> (row % 8) & 1:
            yield None
        elif values is None:
            mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[shape[2] if len(shape) == 3 else 1]
            pixels = np.asarray(Image.open(io.BytesIO(blocks[row])).convert(mode))
            yield UPRIGHT[arrays["hints"][row]](pixels).reshape(shape)
        else:
            yield values[start : start + math.prod(shape)].reshape(shape)[()]
        start += math.prod(shape)


def read_values(about, payload, spec):
    buffers = {name: np.frombuffer(payload, dtype, count, at) for name, (at, dtype, count) in about["buffers"].items()}
    values = buffers["values"]
    if about["encoding"] == "plain":
        return values.astype(spec["dtype"]) if values.size else values
    offsets, text = buffers["string_offsets"].tolist(), buffers["string_bytes"].tobytes()
    return np.array([text[offsets[code] : offsets[code + 1]].decode() for code in values.tolist()], object)
