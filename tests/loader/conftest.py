import numpy as np
import pytest

import tql


@pytest.fixture
def numbered(memory_url):
    def make(rows, max_chunk_size=512):
        with tql.create(memory_url, overwrite=True) as ds:
            ds.create_tensor("id", dtype="int64", max_chunk_size=max_chunk_size)
            ds.extend({"id": np.arange(rows)})
        return ds

    return make


@pytest.fixture(params=["permutation", "lanes"])
def plan(request):
    return request.param
