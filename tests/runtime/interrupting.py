"""Interrupt a loop of threaded kernels again and again, and print how many interrupts were lost."""

import random
import signal
import sys
import threading
import time

import torch

import khop

torch.set_num_threads(2)
random.seed(0)
g, x = khop.rand_graph(8000, 80_000), torch.ones(8000, 128)
lost = 0


def step():
    # The sum is a pooled buffer, which is freed while an interrupt is pending.
    return khop.ops.copy_u_sum(g, x) + 1


def interrupt():
    signal.raise_signal(signal.SIGINT)


signal.signal(signal.SIGINT, signal.default_int_handler)
expected = step()
for _ in range(int(sys.argv[1])):
    timer = threading.Timer(random.uniform(0.005, 0.015), interrupt)
    try:
        timer.start()
        while timer.is_alive():
            step()
        for _ in range(50):
            time.sleep(0.01)
        lost += 1
    except KeyboardInterrupt:
        pass
    timer.join()
assert torch.equal(step(), expected)
print(lost)
