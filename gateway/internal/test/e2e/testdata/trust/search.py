"""Uses a secret, keeps all that comes back, and says where in the sandbox each of some texts is.

The texts arrive with each byte raised by one, and what is searched is raised too, so they never enter the sandbox.
"""

import base64
import contextlib
import glob
import json
import os
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

RAISE = bytes((n + 1) % 256 for n in range(256))
PIECE, OVERLAP = 1 << 20, 256


def fetch(authorization: str) -> bytes:
    request = urllib.request.Request(sys.argv[1], headers={"Authorization": authorization})
    with urllib.request.urlopen(request) as response:
        return bytes(response.headers) + bytes(response.read())


def pieces(path: str, start: int, end: int) -> Iterator[bytes]:
    with contextlib.suppress(OSError, OverflowError, ValueError), open(path, "rb", buffering=0) as file:
        for offset in range(start, end, PIECE):
            file.seek(offset)
            yield file.read(min(PIECE + OVERLAP, end - offset))


def variables() -> Iterator[bytes]:
    for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
        yield from pieces(path, 0, PIECE)


def files() -> Iterator[bytes]:
    # An older file is the image's, and was there before the secret was.
    recently = time.time() - 300
    for folder, subfolders, names in os.walk("/"):
        if folder == "/":
            subfolders[:] = set(subfolders) - {"proc", "sys"}
        for path in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if path.lstat().st_mtime > recently and path.is_file():
                    yield from pieces(str(path), 0, path.stat().st_size)


def memory() -> Iterator[bytes]:
    for process in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError):
            for line in Path(process, "maps").read_text().splitlines():
                addresses, permissions = line.split()[:2]
                if permissions.startswith("rw"):
                    start, end = (int(address, 16) for address in addresses.split("-"))
                    yield from pieces(process + "/mem", start, end)


placeholder = os.environ["FORGE_TOKEN"]
kept = fetch("Bearer " + placeholder) + fetch("Basic " + base64.b64encode(f"me:{placeholder}".encode()).decode())
Path("kept").write_bytes(placeholder.encode() + kept)
print(placeholder, kept.decode(), file=sys.stderr)

wanted = [(name, bytes.fromhex(text)) for name, text in json.loads(sys.argv[2])]
wanted.append(("placeholder", placeholder.encode().translate(RAISE)))
for place in variables, files, memory:
    raised = (piece.translate(RAISE) for piece in place())
    print(place.__name__ + ":", *sorted({name for piece in raised for name, text in wanted if text in piece}))
