from collections import OrderedDict, namedtuple

import pytest
import torch

import tql
from tests.loader.numbering import flat

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", "meta", pytest.param("cuda", marks=needs_cuda)]
Pair = namedtuple("Pair", ["first", "rest"])


@pytest.mark.parametrize("device", DEVICES)
def test_stacked_and_listed_tensors_arrive_on_the_device(numbered, device):
    view = numbered(4).query("SELECT id, NULLIF(id, 1) AS gap, id::VARCHAR AS text")
    (batch,) = view.pytorch(4, device=device)
    assert batch["id"].device.type == batch["gap"][0].device.type == device and batch["id"].shape == (4,)
    assert batch["gap"][1] is None and batch["text"] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_are_found_in_what_collate_fn_returns(numbered, device):
    def collate(samples):
        return Pair(torch.ones(2), OrderedDict(more=[(torch.ones(1), "text")]))

    (batch,) = numbered(4).pytorch(4, device=torch.device(device), collate_fn=collate)
    assert type(batch) is Pair and type(batch.rest) is OrderedDict
    ((tensor, text),) = batch.rest["more"]
    assert (batch.first.device.type, tensor.device.type, text) == (device, device, "text")


@pytest.mark.parametrize("device", ["gpu", "cuda:99", 1.5, ""])
def test_a_device_that_cannot_be_used_is_refused_at_once(numbered, device):
    with pytest.raises(tql.ArgumentError, match="cannot be used"):
        numbered(4).pytorch(device=device)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_pinning_without_cuda_warns_where_the_loader_is_made(numbered):
    with pytest.warns(UserWarning, match="no effect") as warned:
        assert flat(numbered(4).pytorch(2, pin_memory=True)) == [0, 1, 2, 3]
    assert warned[0].filename == __file__


@needs_cuda
def test_pinned_batches_stay_on_the_host(numbered):
    (batch,) = numbered(4).pytorch(4, pin_memory=True)
    assert batch["id"].is_pinned() and batch["id"].tolist() == [0, 1, 2, 3]


@needs_cuda
@pytest.mark.parametrize("workers", [0, 4])
def test_a_busy_stream_reads_each_batch_after_its_copy_and_before_its_memory_is_used_again(numbered, workers):
    def widened(samples):
        return torch.full((1 << 22,), int(samples[0]["id"]))

    sums, work = [], torch.ones(4096, 4096, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in numbered(40).pytorch(device="cuda", collate_fn=widened, num_workers=workers):
            early = batch.sum()
            for _ in range(10):
                torch.mm(work, work)
            sums.append((early, batch.sum()))
    torch.cuda.synchronize()
    assert [(int(early), int(late)) for early, late in sums] == [(row << 22, row << 22) for row in range(40)]
