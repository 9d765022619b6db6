"""Hosts of the tests' own: network namespaces that are joined to each other and to nothing else."""

import ctypes
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_INTERFACE = "cable"


def requirements():
    programs = {name: shutil.which(name) for name in ("ip", "tc", "unshare")}
    return {"root": os.geteuid() == 0, **programs}


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def _enter(namespace_file):
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.setns(namespace_file.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


class Host:
    """Its name resolves to 127.0.1.1, as on a stock Debian or Ubuntu."""

    def __init__(self, name, address, folder):
        self.name, self.address = name, address
        self.namespace = f"dropworks-{name}-{secrets.token_hex(4)}"
        self._hosts_file = folder / f"{name}.hosts"
        self._hosts_file.write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")

    def command(self, *arguments):
        """The command line that runs a program on this host."""
        script = (
            f"echo {self.name} >/proc/sys/kernel/hostname"
            f' && mount --bind {self._hosts_file} /etc/hosts && exec "$@"'
        )
        isolated = ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "--mount"]
        return [*isolated, "sh", "-c", script, "sh", *map(str, arguments)]

    def ip(self, *arguments):
        _ip("-n", self.namespace, *arguments)

    @contextmanager
    def network(self):
        """Open this thread's sockets on this host."""
        with (
            Path("/proc/thread-self/ns/net").open() as before,
            Path("/run/netns", self.namespace).open() as ours,
        ):
            _enter(ours)
            try:
                yield
            finally:
                _enter(before)

    @contextmanager
    def throttled(self, rate):
        queue = "tc", "-n", self.namespace, "qdisc"
        limit = "tbf", "rate", rate, "burst", "128kb", "latency", "100ms"
        subprocess.run([*queue, "add", "dev", _INTERFACE, "root", *limit], check=True)
        yield
        subprocess.run([*queue, "delete", "dev", _INTERFACE, "root"], check=True)

    def cable(self, state):
        self.ip("link", "set", _INTERFACE, state)


@contextmanager
def two_hosts(folder):
    hosts = first, second = Host("alder", "192.0.2.1", folder), Host("birch", "192.0.2.2", folder)
    with ExitStack() as stack:
        for host in hosts:
            _ip("netns", "add", host.namespace)
            stack.callback(_ip, "netns", "delete", host.namespace)
        peer = "peer", "name", _INTERFACE, "netns", second.namespace
        first.ip("link", "add", "name", _INTERFACE, "type", "veth", *peer)
        for host in hosts:
            host.ip("address", "add", f"{host.address}/24", "dev", _INTERFACE)
            host.ip("link", "set", "lo", "up")
            host.cable("up")
        yield hosts
