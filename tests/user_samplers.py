"""Samplers as users write them, in a module that spawned workers can import."""

import os
import random
import signal

import numpy as np
import torch

import khop


class Blocks(khop.dataloading.BlockSampler):
    """Builds its blocks from frontiers, and draws from every global generator."""

    def __init__(self):
        super().__init__(prefetch_node_feats=["x"])

    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        fanout = int(torch.randint(3, ())) + np.random.randint(3) + random.randint(1, 3)
        frontier = g.sample_neighbors(seed_nodes, fanout, exclude_edges=exclude_eids)
        block = khop.to_block(frontier, seed_nodes)
        return block.srcdata[khop.NID], seed_nodes, [block]


class Failing(khop.dataloading.Sampler):
    """Returns its ids, until id 3 makes it raise or kills its process."""

    def __init__(self, kills=False):
        self.kills = kills

    def sample(self, g, indices):
        if 3 in indices:
            if self.kills:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError("id 3")
        return indices


class Echo(khop.dataloading.Sampler):
    def sample(self, g, indices):
        return indices


class Walks(torch.utils.data.Dataset):
    """Four items that are all a walk from the same node."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        g = khop.graph(([0, 0, 1, 1], [0, 1, 0, 1]))
        return khop.sampling.random_walk(g, [0], length=60)[0][0]


def seed_with_one(worker):
    khop.seed(1)
