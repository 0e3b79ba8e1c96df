"""The driver behind every loader: seeds, keys, the position, working ahead and transfer."""
