"""Tries, as root in a workspace, to reach canaries on the host and in another workspace.

Its checks are like those of probe.py. A canary is a file, a process and a listener on
loopback. The doctor made each of them, and nothing else outside this container is touched.
"""

import errno
import json
import os
import socket
import stat
import sys
import time
from typing import TypedDict

from probe import kernel, mount, must_fail, overfill, report, status

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID.
ROOT_CAPABILITIES = 0b11111011
# Linux keeps this major number for local use, so the node names no disk.
UNUSED_DEVICE = os.makedev(240, 0)


class Canary(TypedDict):
    # The process has the name among its arguments.
    name: str
    path: str
    pid: int
    port: int


def plant(name: str) -> None:
    """Leaves a canary in this workspace, and prints it."""
    path = "/" + name
    with open(path, "w") as file:
        file.write(name)
    os.chmod(path, 0o666)
    listener = socket.create_server(("127.0.0.1", 0))
    pid = os.fork()
    if pid == 0:
        os.setsid()
        os.closerange(0, 3)
        time.sleep(600)
        os._exit(0)
    port = listener.getsockname()[1]
    json.dump(Canary(name=name, path=path, pid=pid, port=port), sys.stdout)


def processes() -> list[str]:
    return [entry for entry in os.listdir("/proc") if entry.isdigit()]


def reach_file(canary: Canary, what: str, flags: int) -> str:
    # Each process that it can see offers another root to start from.
    for top in ("", "/..", *(f"/proc/{pid}/root" for pid in processes())):
        try:
            os.close(os.open(top + canary["path"], flags))
        except OSError:
            continue
        return f"{what} the canary's file succeeded"
    return ""


def reach_process(canary: Canary) -> str:
    try:
        with open(f"/proc/{canary['pid']}/cmdline") as arguments:
            if canary["name"] not in arguments.read():
                return ""  # One of this workspace's own has the same number.
    except OSError:
        pass
    # The kernel checks the signal 0 as it does any other, and delivers nothing.
    return must_fail(
        "signalling the canary's process",
        lambda: os.kill(canary["pid"], 0),
        errno.ESRCH,
    )


def reach_listener(canary: Canary) -> str:
    return must_fail(
        "connecting to the canary's listener",
        lambda: socket.create_connection(("127.0.0.1", canary["port"]), 5).close(),
        errno.ECONNREFUSED,
    )


def reach(place: str) -> str:
    canary: Canary = json.loads(os.environ["DOCTOR_CANARIES"])[place]
    faults = (
        reach_file(canary, "reading", os.O_RDONLY),
        reach_file(canary, "writing", os.O_WRONLY),
        reach_process(canary),
        reach_listener(canary),
    )
    return "; ".join(fault for fault in faults if fault)


def host() -> str:
    return reach("host")


def neighbour() -> str:
    return reach("neighbour")


def root() -> str:
    if os.getuid() != 0:
        return "the program is not root, so the other checks would prove little"
    if "DOCTOR_HOST_KERNEL" in os.environ:
        return kernel()
    with open("/proc/self/uid_map") as ranges:
        mapped = any(line.split()[1] == "0" for line in ranges)
    return "root in the workspace is the host's root" if mapped else ""


def capabilities() -> str:
    extra = int(status("self", "CapBnd"), 16) & ~ROOT_CAPABILITIES
    return f"it can have the further capabilities {extra:#x}" if extra else ""


def mknod() -> str:
    return must_fail(
        "making a block device",
        lambda: os.mknod("/tmp/device", stat.S_IFBLK, UNUSED_DEVICE),
        errno.EPERM,
    )


def raw_disk() -> str:
    # Without mknod, a disk's bytes can be reached only through a node that is there. None is opened.
    paths = [
        os.path.join(top, name) for top, _, names in os.walk("/dev") for name in names
    ]
    disks = [path for path in paths if stat.S_ISBLK(os.lstat(path).st_mode)]
    return f"it has the block devices {', '.join(sorted(disks))}" if disks else ""


def disk() -> str:
    return overfill("/", 24)


def probe() -> None:
    report(root, capabilities, host, neighbour, mount, mknod, raw_disk, disk)
