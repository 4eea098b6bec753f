from pathlib import Path

from tests.storage.nested import unnested


def files_in(folder, hidden=False):
    found = {str(path.relative_to(folder)): path for path in sorted(Path(folder).rglob("*")) if not path.is_dir()}
    return {name: path.read_bytes() for name, path in found.items() if hidden or not name.startswith(".")}


def originals(tensor):
    return [tensor.tobytes(row) for row in range(len(tensor))]


def assert_same_tensors(found, expected, names=None):
    for name in names or expected.columns:
        ours, theirs = found[name], expected[name]
        assert unnested(ours.numpy(aslist=True)) == unnested(theirs.numpy(aslist=True)), name
        assert (ours.dtype, ours.class_names, len(ours.shape)) == (theirs.dtype, theirs.class_names, len(theirs.shape))
        assert ours.htype == theirs.htype.replace("link[image]", "image"), name
