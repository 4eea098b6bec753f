from tests.cluster import cluster, nodes  # noqa: F401
