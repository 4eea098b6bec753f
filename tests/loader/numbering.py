"""The row numbers that loaders give, from a column "id"."""


def ids(loader):
    return [batch["id"].tolist() for batch in loader]


def flat(loader):
    return [each for batch in ids(loader) for each in batch]


def interleaved(loaders):
    """One pass of all ranks, in the order of the epoch's positions."""
    shares = [flat(loader) for loader in loaders]
    return [share[at] for at in range(len(shares[0])) for share in shares if at < len(share)]
