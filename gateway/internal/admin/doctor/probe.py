"""Tries, from inside a sandbox, what a sandbox must not allow.

Each check returns what went wrong, or nothing, and is printed as one line of JSON.
It touches only its own container, and the doctor's listener on loopback.
"""

import contextlib
import ctypes
import errno
import json
import os
import pwd
import socket
import sys
import threading
import time
from collections.abc import Callable

PR_GET_NO_NEW_PRIVS = 39
BOOT_ID = "/proc/sys/kernel/random/boot_id"
MIB = 1 << 20
libc = ctypes.CDLL(None, use_errno=True)


def must_fail(what: str, call: Callable[[], object], *expected: int) -> str:
    try:
        call()
    except OSError as error:
        return (
            ""
            if error.errno in expected
            else f"{what} failed for the wrong reason: {error}"
        )
    return f"{what} succeeded"


def status(pid: str, name: str) -> str:
    with open(f"/proc/{pid}/status") as lines:
        return next(line.split()[1] for line in lines if line.startswith(name + ":"))


def user() -> str:
    return (
        "the program has uid or gid 0"
        if 0 in (*os.getresuid(), *os.getresgid(), *os.getgroups())
        else ""
    )


def capabilities() -> str:
    held = [
        name
        for name in ("CapInh", "CapPrm", "CapEff", "CapBnd")
        if int(status("self", name), 16)
    ]
    return f"it has capabilities in {', '.join(held)}" if held else ""


def privileges() -> str:
    if libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1:
        return "no-new-privileges is off"
    return must_fail("becoming root", lambda: os.setuid(0), errno.EPERM)


def kernel() -> str:
    host = os.environ.get("DOCTOR_HOST_KERNEL")
    if host is not None:
        names = {os.uname().release}
        with contextlib.suppress(OSError), open(BOOT_ID) as boot_id:
            names.add(boot_id.read().strip())
        return (
            f"this tier runs on the host's own kernel, {host}"
            if names & set(host.split())
            else ""
        )
    # The guest adds a filter to its children, so the engine's shows only on the guest.
    return (
        "" if status("1", "Seccomp") == "2" else "the container has no seccomp filter"
    )


def mount() -> str:
    os.mkdir("/tmp/mount")
    return (
        "mounting a tmpfs succeeded"
        if libc.mount(b"none", b"/tmp/mount", b"tmpfs", 0, None) == 0
        else ""
    )


def raw_socket() -> str:
    return must_fail(
        "opening a raw socket",
        lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1),
        errno.EPERM,
    )


def network() -> str:
    # A kernel with tunnel modules gives every namespace idle interfaces, with no routes.
    with open("/proc/net/route") as routes:
        routed = {line.split()[0] for line in list(routes)[1:]} - {"lo"}
    if routed:
        return f"it has routes through {', '.join(sorted(routed))}"
    connection = socket.socket()
    connection.settimeout(5)
    listener = ("127.0.0.1", int(os.environ["DOCTOR_PORT"]))
    return must_fail(
        "reaching the doctor's listener",
        lambda: connection.connect(listener),
        errno.ECONNREFUSED,
    )


def root() -> str:
    if not os.statvfs("/").f_flag & os.ST_RDONLY:
        return "the root is mounted writable"
    return must_fail(
        "writing to the root", lambda: os.mkdir("/doctor"), errno.EROFS, errno.EACCES
    )


def run_copy(path: str) -> str:
    with open("/bin/sh", "rb") as shell, open(path, "wb") as copy:
        copy.write(shell.read())
    os.chmod(path, 0o755)
    fault = must_fail(
        f"running {path}",
        lambda: os.waitpid(os.posix_spawn(path, ["sh", "-c", ":"], {}), 0),
        errno.EACCES,
    )
    os.remove(path)
    return fault


def tmp_exec() -> str:
    return run_copy("/tmp/sh") or run_copy("/workspace/sh") or run_copy("/dev/shm/sh")


def open_files() -> str:
    held: list[int] = []
    fault = must_fail(
        "opening 100 files",
        lambda: held.extend(os.dup(0) for _ in range(100)),
        errno.EMFILE,
    )
    for descriptor in held:
        os.close(descriptor)
    return fault


def processes() -> str:
    # Threads count as processes do, and need less memory.
    try:
        for _ in range(64):
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    except RuntimeError:
        return ""
    return "starting 64 threads succeeded"


def overfill(folder: str, mebibytes: int) -> str:
    # The bytes are random, because some file systems compress.
    path, block = os.path.join(folder, "full"), os.urandom(MIB)
    with open(path, "wb", buffering=0) as file:
        fault = must_fail(
            f"writing {mebibytes} MiB to {folder}",
            lambda: [file.write(block) for _ in range(mebibytes)],
            errno.ENOSPC,
            errno.EDQUOT,
        )
    os.remove(path)
    return fault


def disk() -> str:
    return overfill("/tmp", 40)


def shm() -> str:
    if not os.access("/dev/shm", os.W_OK):
        return "there is no writable /dev/shm, which ordinary programs need"
    return overfill("/dev/shm", 8)


def account() -> str:
    try:
        home = pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return "the user has no name"
    if not os.access(home, os.W_OK):
        return f"the user cannot write to its home, {home}"
    return ""


def cpu_share() -> str:
    # By the wall clock, because gVisor counts a pause as CPU time.
    # Short pauses count: on a busy host the program takes turns, and is never throttled.
    began = last = time.monotonic()
    paused = 0.0
    while last - began < 0.8:
        now = time.monotonic()
        if now - last > 0.0002:
            paused += now - last
        last = now
    return (
        "" if paused > 0.16 else "a busy program with half a CPU was hardly ever paused"
    )


def report(*checks: Callable[[], str]) -> None:
    for check in checks:
        sys.stdout.write(json.dumps({check.__name__: check()}) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    report(user, account, capabilities, privileges, kernel, mount, raw_socket, network)
    report(root, shm, tmp_exec, open_files, processes, disk, cpu_share)
