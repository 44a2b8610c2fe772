"""Drives the Docker door with docker-py. The argument is an image that holds busybox."""

import io
import os
import socket
import sys
import tarfile

import docker  # type: ignore[import-untyped, import-not-found, unused-ignore]

CLIENT = docker.from_env(timeout=120)  # type: ignore[attr-defined, unused-ignore]
IMAGE = sys.argv[1]
DATA = os.urandom(300_000)


def expect(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r:.300}, want {want!r:.300}")


def run_and_remove() -> None:
    expect(CLIENT.containers.run(IMAGE, ["sh", "-c", r"printf 'a\n\377'"], remove=True), b"a\n\xff")
    try:
        CLIENT.containers.run(IMAGE, ["sh", "-c", "echo e >&2; exit 3"], remove=True, mem_limit="64m", cpu_quota=50000)
    except docker.errors.ContainerError as error:
        expect((error.exit_status, error.stderr), (3, b"e\n"))
    else:
        raise AssertionError("exit code 3 was taken for success")


def run_with_terminal() -> None:
    expect(CLIENT.containers.run(IMAGE, ["sh", "-c", "test -t 1 && echo yes"], tty=True, remove=True), b"yes\r\n")


def run_with_input() -> None:
    container = CLIENT.containers.create(IMAGE, ["cat"], stdin_open=True)
    stream = container.attach_socket(params={"stdin": 1, "stream": 1})
    container.start()
    stream._sock.sendall(DATA)
    stream._sock.shutdown(socket.SHUT_WR)
    expect(container.wait()["StatusCode"], 0)
    expect(container.logs(), DATA)
    stream.close()
    container.remove()


def run_detached() -> None:
    script = "echo out; echo err >&2; exec sleep 600"
    container = CLIENT.containers.run(IMAGE, ["sh", "-c", script], detach=True, name="box", labels={"a": "b"})
    expect(tuple(container.exec_run(["sh", "-c", "echo o; echo e >&2; exit 7"], demux=True)), (7, (b"o\n", b"e\n")))
    # An exec can be quicker than this client's reading of the head.
    for _ in range(30):
        expect(tuple(container.exec_run(["echo", "hi"])), (0, b"hi\n"))

    upload = io.BytesIO()
    with tarfile.open(fileobj=upload, mode="w:gz") as archive:
        entry = tarfile.TarInfo("in/data")
        entry.size = len(DATA)
        archive.addfile(entry, io.BytesIO(DATA))
    expect(container.put_archive("/workspace", upload.getvalue()), True)
    expect(container.exec_run(["cat", "in/data"]).output, DATA)
    chunks, stat = container.get_archive("/workspace/in/data")
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        content = archive.extractfile("data")
        expect((stat["size"], content and content.read()), (len(DATA), DATA))

    expect([c.name for c in CLIENT.containers.list(filters={"label": "a=b"})], ["box"])
    expect(container.image.tags, [IMAGE])
    container.rename("renamed")
    expect([row[-1] for row in CLIENT.containers.get("renamed").top()["Processes"]], ["sleep 600"])
    expect(container.diff(), [])
    once, streamed = container.stats(stream=False), container.stats(decode=True)
    expect(once["cpu_stats"]["system_cpu_usage"] > once["precpu_stats"]["system_cpu_usage"], True)
    expect(next(streamed)["memory_stats"]["usage"] > 0, True)
    container.stop()
    expect(container.wait()["StatusCode"], 143)
    expect((container.logs(stderr=False), container.logs(stdout=False)), (b"out\n", b"err\n"))
    container.remove()
    expect(CLIENT.containers.list(all=True), [])


def name_the_runtime() -> None:
    container = CLIENT.api.create_container(IMAGE, ["true"], runtime="runc")
    expect(CLIENT.api.inspect_container(container)["Sallyport"]["Isolation"], "container")
    CLIENT.api.remove_container(container)


def be_denied() -> None:
    try:
        CLIENT.containers.run(IMAGE, ["true"], user="root")
    except docker.errors.APIError as error:
        expect((error.status_code, "use --user 65534:65534" in str(error.explanation)), (403, True))
    else:
        raise AssertionError("root was allowed")


run_and_remove()
run_with_terminal()
run_with_input()
run_detached()
name_the_runtime()
be_denied()
expect(CLIENT.images.pull(IMAGE).tags, [IMAGE])
print("passed")
