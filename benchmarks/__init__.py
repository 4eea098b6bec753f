"""Speed, shown as ratios to a peer in one interleaved run, with the answers checked."""
