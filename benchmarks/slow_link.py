"""Join two hosts of ``tests/hosts.py`` by a link that holds each packet back.

Not every kernel has netem, so a process passes the packets between two TUN devices. They are as
large as IP allows, so that it takes little of the processors.
"""

import collections
import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time

_TUNSETIFF, _PLAIN_TUN, _MTU = 0x400454CA, 0x1001, 65_000


def _open_device(pipe):
    """On a host, send a new device through the socket ``pipe``."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", b"slow", _PLAIN_TUN))
    socket.send_fds(socket.socket(fileno=pipe), [b"."], [device])


def _relay(microseconds, *devices):
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    waiting = collections.deque()
    while True:
        pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for device in select.select(devices, [], [], pause)[0]:
            due = time.monotonic() + microseconds / 1e6
            waiting.append((due, sum(devices) - device, os.read(device, _MTU)))
        while waiting and waiting[0][0] <= time.monotonic():
            os.write(*waiting.popleft()[1:])


@contextlib.contextmanager
def delayed(pair, round_trip_ms):
    """Meanwhile, all traffic between the two hosts takes so much longer there and back."""
    devices = []
    for host, other in (pair, pair[::-1]):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = host.command(sys.executable, __file__, "open", theirs.fileno())
            subprocess.run(command, check=True, pass_fds=[theirs.fileno()])
            devices += socket.recv_fds(ours, 1, 1)[1]
        host.run(
            f"ip link set dev slow up mtu {_MTU} txqueuelen 10000; "
            f"ip route add {other.address}/32 dev slow src {host.address}"
        )
    command = [sys.executable, __file__, "relay", *map(str, (int(500 * round_trip_ms), *devices))]
    with subprocess.Popen(command, pass_fds=devices) as relay:
        try:
            yield
        finally:
            relay.kill()
            for device in devices:
                os.close(device)


if __name__ == "__main__":
    {"open": _open_device, "relay": _relay}[sys.argv[1]](*map(int, sys.argv[2:]))
