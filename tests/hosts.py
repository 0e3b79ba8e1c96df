"""Separate hosts on one Linux machine, made from namespaces. It takes root and iproute2.

Each host has its own address, loopback, name, ``/etc/hosts`` and ``/dev/shm``, and reaches only
the other hosts. The namespaces have no names: each is held by a process that ends with its
parent, so none can clash or be left behind.

    with hosts.network(2) as (first, second):
        subprocess.run(second.command("ping", "-c1", first.address), check=True)
"""

import contextlib
import functools
import os
import pathlib
import shlex
import signal
import subprocess
import tempfile

INTERFACE = "eth0"
# A real machine may have an eth0 too, so each host's interface carries this as its alias.
_LABEL = "made-by-khop-tests"
_PROC = pathlib.Path("/proc")


class Host:
    def __init__(self, name, address, pid):
        self.name, self.address, self._pid = name, address, pid
        self._namespace = os.readlink(f"/proc/{pid}/ns/net")

    def command(self, *words):
        """Return a command that runs ``words`` on this host, with gloo on its interface."""
        spaces = ["--net", "--uts", "--mount", f"--wd={os.getcwd()}"]
        program = ["env", f"GLOO_SOCKET_IFNAME={INTERFACE}", *map(str, words)]
        return ["nsenter", f"--target={self._pid}", *spaces, *program]

    def run(self, script):
        """Run a shell script on this host, and return what it printed."""
        command = self.command("sh", "-ec", script)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def set_link(self, up):
        """Plug the cable in, or pull it."""
        self.run(f"ip link set dev {INTERFACE} {'up' if up else 'down'}")

    def bytes_sent(self):
        """Count the bytes that have left the host, headers included."""
        lines = (_PROC / str(self._pid) / "net" / "dev").read_text().splitlines()
        counters = dict(line.strip().split(":") for line in lines[2:])
        return sum(int(line.split()[8]) for name, line in counters.items() if name != "lo")

    def processes(self):
        """List the ids of the processes that run on this host."""
        found = []
        for entry in _PROC.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns" / "net") == self._namespace:
                    found.append(int(entry.name))
        return [pid for pid in found if pid != self._pid]

    def listening(self):
        """List the TCP ports that are open, as "address:port"."""
        return [line.split()[3] for line in self.run("ss -Hltn").splitlines()]

    def shared_memory(self):
        """List the files in ``/dev/shm``."""
        return self.run("ls -A /dev/shm").split()


def require_inside():
    """Raise unless this process runs on a host that ``network`` made."""
    shown = subprocess.run(["ip", "link", "show", "dev", INTERFACE], capture_output=True, text=True)
    if _LABEL not in shown.stdout.split():
        raise RuntimeError("This is not a host that tests/hosts.py made, so its link stays up.")


def cut_off_own_host():
    """Pull the cable of the host that this process runs on. Anywhere else, raise."""
    require_inside()
    subprocess.run(["ip", "link", "set", "dev", INTERFACE, "down"], check=True)


@functools.cache
def available():
    """Say whether hosts can be made here."""
    try:
        with network(1):
            return True
    except (OSError, subprocess.SubprocessError):
        return False


@contextlib.contextmanager
def network(count):
    """Yield ``count`` hosts on one switch. Whatever still runs on them afterwards is killed."""
    with contextlib.ExitStack() as stack:
        addresses = {f"host{index}": f"10.0.0.{index + 1}" for index in range(count)}
        table = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        lines = ["127.0.0.1 localhost", *[f"{at} {name}" for name, at in addresses.items()]]
        print(*lines, sep="\n", file=table, flush=True)
        switch = stack.enter_context(_empty_host("switch", None))
        switch.run("ip link add name hub up type bridge")
        hosts = [stack.enter_context(_empty_host(*entry)) for entry in addresses.items()]
        for host in hosts:
            switch.run(
                f"ip link add name {host.name} up master hub "
                f"type veth peer name {INTERFACE} netns {host._pid}"
            )
            host.run(
                f"hostname {host.name}; mount --bind {shlex.quote(table.name)} /etc/hosts; "
                "mount -t tmpfs tmpfs /dev/shm; ip link set dev lo up; "
                f"ip link set dev {INTERFACE} alias {_LABEL}; "
                f"ip address add {host.address}/24 dev {INTERFACE}"
            )
            host.set_link(True)
        yield hosts


@contextlib.contextmanager
def _empty_host(name, address):
    command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        # Until it has spoken, its namespaces may still be this machine's own.
        if not holder.stdout.readline():
            raise OSError("Namespaces cannot be made here.")
        host = Host(name, address, holder.pid)
        try:
            yield host
        finally:
            while running := host.processes():
                for pid in running:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
