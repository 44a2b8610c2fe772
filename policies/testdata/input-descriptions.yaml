# The description of each field of the policy input. input.schema.json and docs/policy-input.md are
# generated from this file and the Go types, by: go test ./policies -run 'Schema|InputReference' -update
#
# A key is the end of a field's path, from its parent on. The longest key that matches is used.

input.version: The version of this document, which is 1.
input.action: "What is being decided: `run` (one program in a new container), `create` (a sandbox), `start` (a Docker container's main process), `exec` (a program in a sandbox), `put` or `get` (a file transfer), `connect` (an outbound connection), `forward` (a connection into a sandbox), `snapshot` (a copy of its disk), `renew` (another ttl for it, counted from its creation), `pull` (an image) or `warm` (a container for the warm pool)."
input.door: "The API that the request came through: `rest`, `mcp`, `docker` or `e2b`, or `internal` for the gateway's own requests."
input.tags: The request's [tags](audit.md#tags), with those of its sandbox. They are the caller's own claim, so grant nothing by them.
input.time: The time of the decision, in RFC 3339 and UTC. Rules have no other clock.
input.profile: The name of the profile that was applied to the request.

input.principal: Who makes the request.
principal.name: The principal's name. The warm pool is `system:pool`.
principal.role: The principal's role, such as `agent`.
principal.labels: The principal's labels, by key.

input.request: What the caller asked for, normalised. A field that the caller did not set is absent, and the profile supplies it in `spec`.
request.profile: The profile that the caller named.
request.image: The image reference, as the caller wrote it.
request.main: True for a container's main process, which may run for as long as its sandbox lives.
request.background: True for an exec that its caller does not wait for, which may also run for as long as its sandbox lives.
request.gateway_code: Whether the code is the gateway's own, which checks a module against a [contract](contracts.md). It is then not listed in `content`; the module is.
request.default_user: "Who runs the program if the container has root and the request names no user: the image's user for a create at the Docker door, and the sandbox's user for an action in one."
request.no_workspace: True if the profile's tmpfs at `/workspace` is left out, because the image keeps its own files there.
request.home: "A further folder that a new sandbox can write to: on its disk, or else a tmpfs of the profile's. It is `/home/user` at the E2B door."
request.max_ttl_ms: For a sandbox that can be renewed, as at the E2B door, the age past which no `renew` takes its container. It is the principal's ceiling when the container starts. A background process may run for that long.
request.program: The program as the caller sent it. Apart from `limits` and `user`, it equals `spec.program`.
request.program.user: The user that the caller named for the program, as it was written.
request.container.user: The user that the caller named for the container, as it was written. With root in the profile it becomes `spec.program.user`.
request.program.limits: Not used. The caller's limits are in `request.limits`, and those in force are in `spec.program.limits`.
request.limits: The limits that the caller set.
request.container: The container settings that the caller set.
request.container.namespaces: The modes that the caller set, by namespace (`pid`, `ipc`, `uts`, `user` or `cgroup`).
request.container.mounts: The mounts that the caller asked for.
request.container.tmpfs: The tmpfs mounts that the caller asked for. Each replaces the profile's at the same target.
request.container.tmpfs.size_bytes: Its size. 0 leaves the size to the profile.
request.caches: One mount for each package cache that the caller named.
caches.type: The type of the mount.
caches.source: The cache's host path. It is empty if the operator has not declared the cache.
caches.target: The path inside the container.
caches.read_only: Whether it is read-only. In `spec` a cache always is.
caches.kind: "What the source was at the decision: `folder`, `file`, `other` or `missing`."
caches.cache: The name of the cache.
request.secrets: One entry for each secret that a `run` or a `create` names.
secrets.name: The secret's name.
secrets.declared: Whether the gateway's configuration has it.
secrets.egress: The secret's `host:port` pairs, which naming it added to the end of `program.egress`. It is absent if the request named one of them itself.

input.spec: The request with the profile's defaults filled in. This is exactly what runs if the request is allowed.
spec.container: The container. For an action in a sandbox, it is the container that the sandbox was created with.
container.isolation: "The isolation tier: `container`, `gvisor` or `microvm`."
container.hostname: The host name inside the container.
container.network: The network mode. `none` is loopback only, and `policy` is a back end's NetworkPolicy in its place.
container.user: The user, as `uid:gid`. Each spelling of root becomes `0:0`. Any other form is kept as it was sent, for a rule to deny.
container.read_only: Whether the root file system is read-only.
container.privileged: Whether the container is privileged.
container.no_new_privileges: Whether programs are kept from gaining privileges, such as through a setuid file.
container.seccomp: "The seccomp filter: `default`, `unconfined` or `custom`."
container.cap_add: The capabilities to add, in upper case and without `CAP_`.
container.cap_drop: The capabilities to drop, in upper case and without `CAP_`, or `ALL`.
container.devices: The host devices to pass in.
container.unsupported: The options that the caller set and no back end implements. A container that has any never starts.
container.unenforced: "The settings that the back end cannot enforce from outside the container: those of `host.unenforced`, `disk` if nothing holds the disk to its size, `hardware_virtualization` if its virtual machine is emulated, and `user_namespace` if the profile's root is the host's."
container.vm: The virtual machine that the `oci` back end boots for it. It is absent in other tiers, and under Kata.
vm.kernel: The digest of the kernel's file, as the distribution ships it.
vm.initrd: The digest of the initial disk, which holds the guest and the kernel's drivers.
vm.kernel_release: The release that the kernel's file names, such as `6.1.0-40-cloud-amd64`.
vm.kernel_memory_bytes: What the kernel and the init take of a small machine's memory, as `sallyport init` measured it. It is part of the overhead.
vm.accelerator: "`kvm`, or `emulation`, which is no security boundary."
container.held_by_vm: The settings that only the virtual machine's kernel enforces, and not the host's. It is present with `vm`.
container.refused: The reasons for which the back end would not start this container. The decision denies if there are any.
container.shm_bytes: The size of the private `/dev/shm`, which is `noexec` and counts against the memory limit. It is 0 in a spec recorded by an earlier release, which gave none.
request.container.shm_bytes: The size that the caller set for `/dev/shm`.
container.namespaces: "The mode of each namespace: `private`, `host` or `container:NAME`."
namespaces.pid: The mode of the process namespace.
namespaces.ipc: The mode of the IPC namespace. It may also be `none`, which is private and leaves `/dev/shm` to the gateway.
namespaces.uts: The mode of the host name (UTS) namespace.
namespaces.user: The mode of the user namespace. Unless the caller set it, it is `host.user_namespace`, so it may also be `shared`.
namespaces.cgroup: The mode of the cgroup namespace.
container.mounts: The caller's mounts in their order, and then the caches.
mounts.type: The type of the mount. Only `bind` can run, and on a disk `volume` with no source; others are kept for a rule to deny.
mounts.source: The host path, with symbolic links resolved.
mounts.target: The path inside the container.
mounts.read_only: Whether it is read-only.
mounts.kind: "What the source was at the decision: `folder`, `file`, `other` or `missing`."
mounts.cache: The name of the package cache, if the mount is one.
container.tmpfs: "The writable folders, which are in memory: the caller's, then the profile's, then one for each of the image's volumes. With a disk, the profile has none."
tmpfs.target: The path inside the container.
tmpfs.size_bytes: Its size.
tmpfs.exec: Whether files in it can be executed.
tmpfs.suid: Whether setuid and setgid bits take effect in it.
tmpfs.dev: Whether device files work in it.
container.limits: The limits on the container as a whole.
container.overhead: What the guest and the runtime need for themselves in this tier, on top of the limits.
overhead.memory_bytes: The memory that they need.
overhead.pids: The processes that they need.

limits.memory_bytes: The memory limit.
limits.swap_bytes: Swap, on top of the memory. A negative value means unlimited.
limits.millicores: The CPU share, in thousandths of a core.
limits.pids: The most processes at once.
limits.disk_bytes: The size of the disk that takes the writes to the root file system. 0 means that there is none.
limits.cpu_time_ms: The CPU time that the program may use.
limits.timeout_ms: The wall time for which the program may run.
limits.open_files: The most open files.
limits.output_bytes: How much is kept of stdout, and of stderr.
limits.cut_output: Whether the program goes on past `output_bytes`, with the start and the end of its output kept. Otherwise it is killed there.
limits.collect_bytes: The most that the collected files may hold together.
limits.transfer_bytes: The largest upload or download.
limits.ttl_ms: A sandbox's lifetime.
limits.idle_ms: How long a sandbox may be unused before it is removed.

spec.program: What runs in the container.
program.language: The language of the code that the caller sent. It is empty for a command.
program.script: The absolute path of that code while it runs. It is empty for a command.
program.script_bytes: The size of that code.
program.args: The command line, beginning with the program.
program.workdir: The working folder.
program.user: The user to which the container's root switches for this program, as `USER` or `USER:GROUP`, each a name or a number. It is absent if the container cannot switch, and the program then runs as `container.user`.
program.cell: Whether the code runs in the sandbox's lasting Python interpreter, which `args` start. `script` is then empty.
program.context: For a cell at the E2B door, the name of its interpreter. A sandbox may have several.
program.end_context: Whether the cell has no code, and ends the interpreter of its context.
program.env: The sorted names of all the program's environment variables, without their values.
program.files: The files that are put into the workspace before the program starts.
files.path: The file's path, relative to the workspace.
files.size_bytes: The file's size.
files.mode: Its permission bits, if the caller set them.
program.stdin_bytes: The size of standard input. With `stdin_streamed` it is the most that it can be, the profile's `transfer`.
program.stdin_streamed: Whether standard input arrives while the program runs, as when it is piped at the Docker door.
program.collect: Patterns of the files to return afterwards, relative to the workspace.
program.tty: Whether the program gets a terminal.
program.egress: The `host:port` pairs that the program may ask the gateway to connect to.
program.secrets: The names of the secrets for which the program has a placeholder. In a sandbox they are the sandbox's.
program.ports: The TCP ports, on the container's loopback, to which its owner may connect.
program.preload: The Python modules that a warm container imports while it waits. Only the action `warm` has any.
program.limits: The limits on this program, and on its sandbox's lifetime.

input.image: What verifying the image found.
image.repository: The image's repository.
image.index: The digest of the multi-platform index. It is empty unless the reference named one.
image.manifest: The digest of the manifest.
image.config: The digest of the image's configuration.
image.verified: Whether a trusted signer has signed the image.
image.problem: Why the image is not verified, and what to do about it. It is safe to show to the caller.
image.volumes: The volumes that the image declares. Each becomes a tmpfs, unless the container has a disk and `host.disk_limit` is `own`.
image.signers: The trusted signers whose signatures verified.
signers.key: The fingerprint of the key, for a signature made with one.
signers.issuer: The OIDC issuer, for a keyless signature.
signers.subject: The signer's identity, for a keyless signature.
image.attestations: The in-toto statements about the image that trusted signers made, newest first.
image.unread_attestations: How many possible attestations were too large, missing or damaged, and so are not in `attestations`. Each look-up that the registry failed counts as one.
attestations.predicate_type: The type of the predicate, from the signed bytes.
attestations.predicate: The predicate, which can be any JSON value. It is null if `unread` is true.
attestations.predicate_sha256: The SHA-256 of the predicate's JSON, in hex. It is empty if `unread` is true.
attestations.predicate_bytes: The size of the predicate's JSON.
attestations.unread: Whether the predicate is over a size limit, and was left out.
attestations.time: When it was made, in RFC 3339. This is the predicate's own time, else a keyless signature's witnessed time, else empty.
attestations.signer: Who signed the attestation.
signer.key: The fingerprint of the key, for a signature made with one.
signer.issuer: The OIDC issuer, for a keyless signature.
signer.subject: The signer's identity, for a keyless signature.

input.command: What parsing the command, or shell code, shows that it starts. Code in another language appears as one call of its interpreter.
command.programs: The sorted base names of everything that is called, shell builtins included.
command.calls: Each start of a program or a builtin. A wrapper such as `env` is one call, and what it starts is another.
calls.program: The program's base name.
calls.args: The arguments, without the program. A part that the shell computes, such as `$URL`, stands as it was written.
calls.piped_script: Whether this is a shell that runs another program's output.
command.pipelines: For each pipeline, the program of each stage.
command.redirections: Each redirection, such as `> out.txt`.
redirections.op: The operator, with its file descriptor if it has one, such as `2>>`.
redirections.target: The file. It is empty for a here-document, whose text is left out.
command.opaque: Whether the command may start something that is not listed.
command.truncated: Whether the command is over a parsing limit, so that the lists are incomplete. It is then `opaque` too.

input.content: The code, input, files and uploads of the request. It is present only if a rule in force, or in shadow, refers to it.
content.kind: "`code`, `stdin`, `file`, `upload`, or `command` for a command's own arguments. Code that is found inside a command or a script, as after `python3 -c`, is `code` too."
content.path: The absolute path in the container, or for a file that a script writes, the path as it is written there. It is empty for what is not a file.
content.bytes: The size. For a stream or computed code, whose size is not known, it is the profile's `transfer` limit.
content.sha256: The digest of the bytes, in hex. It is absent if the gateway does not have them.
content.text: The bytes as they were sent. It is absent if the item is `unread`. The log does not store it in the input.
content.unread: Whether the item could not be read. It then has no `text`, `imports`, `from_imports` or `command`.
content.unread_reason: "`binary`, `too_large`, `too_many`, `streamed`, `computed` or `not_recorded`."
content.language: "`python`, `shell`, or empty for anything else."
content.imports: For Python, the sorted modules of its `import X` and `from X import Y` statements. A relative one begins with its dots.
content.from_imports: For Python, `X.Y` for each `from X import Y`, sorted.
content.opaque: Whether Python may import, or a shell script may start, something that is not listed. It is true for all that is `unread`.
content.command: For a shell script, what parsing it shows, as in `input.command`. The log does not store it in the input.
content.secrets: The sorted kinds of credential that were found, such as `aws-access-token`. An `unread` item has it only if some were found.

input.usage: What the principal is already using, without this request.
usage.containers: Its runs in progress and its sandboxes.
usage.memory_bytes: The memory that is reserved for those containers.
usage.budgets: What is spent of each [budget](budgets.md) that applied to it, in the present period. Spending that is not listed is unknown.
usage.budgets.label: The `key=value` whose holders share the budget. It is absent for the principal's own.
usage.budgets.per_ms: The length of the period.
usage.budgets.runs: The programs that were started.
usage.budgets.cpu_time_ms: The CPU time that containers used.
usage.budgets.egress_bytes: The bytes that outbound connections sent and received.
usage.budgets.since: When the first of this was counted, in RFC 3339 and UTC. Nothing is counted while no budget applies, so earlier spending is unknown.
usage.budgets.resets: When the period ends, in RFC 3339 and UTC.

input.host: Facts about the gateway's machine and back end.
host.state_dir: The gateway's state folder, with symbolic links resolved.
host.sockets: The container engine's sockets, with symbolic links resolved.
host.secret_files: The files of secrets that lie outside the state folder, and the links to them. It is present only for a container with mounts.
host.isolation: The gateway's default isolation tier.
host.tiers: The isolation tiers that are available.
host.user_namespace: "The user namespace that the back end gives: `private` (one for each container), `shared` (one for all of the engine's containers) or `host` (none, or not known). Only inputs recorded by an earlier release lack it."
host.disk_limit: "How the back end holds a disk to its size: `own` (a file system for each container) or `quota` (a quota on the engine's file system). It is absent if the back end cannot."
host.vm: What the `microvm` tier boots, if the back end chooses that itself.
host.unenforced: The settings that the back end cannot enforce from outside a container, of `cgroup_namespace`, `network`, `pids` and `tmpfs_options`. Docker has none.

input.sandbox: The sandbox that the action concerns. It is present only for an action in a container that was admitted earlier.
sandbox.id: The sandbox's id.
sandbox.profile: The profile that it was created with.

input.transfer: The file or folder that goes into or out of a sandbox. It is present only for `put` and `get`.
transfer.operation: "What is done if no content crosses: `stat`, `list`, `watch`, `changes` or `processes` for a `get`, and `move` or `delete` for a `put`. `size_bytes` is then 0. `changes` and `processes` have the paths `/` and `/proc`, and no entries. A watch is decided when it begins, with all that the folder holds, and again for each set of paths that have changed."
transfer.to: Where a `move` puts `path`. `entries` then has each path twice, as it is and as it will be.
transfer.path: Its path in the sandbox.
transfer.size_bytes: The real size of all that is transferred.
transfer.entries: Each path that the transfer writes or reads.
entries.path: The absolute path.
entries.type: "`file`, `folder`, `link`, or `other` for a device, pipe or socket."
entries.size_bytes: The size of a file.
entries.link: The target of a link, or for a file the earlier entry to which it is a hard link.
entries.mode: The permission bits that a `put` gives it.

input.connection: The connection that a program asks the gateway to make. It is present only for `connect`.
connection.host: The host name or address that the program asked for.
connection.port: The port.
connection.address: The IP address that the host resolved to, which is the one dialled. It is empty if the request's `egress` does not name the host, since such a name is never looked up.
connection.server_name: The server name (SNI) in the TLS ClientHello, or empty if there is none.
connection.opened: True if the gateway reads the requests in this tunnel, and has each decided on.

input.http: The HTTP request that a `connect` is for. It is present where the host has a secret or a request rule, or the request has a placeholder. It has no header's value, no query value and no body.
http.scheme: "`https` or `http`."
http.method: The method, in the letter case in which the program wrote it.
http.path: The canonical path, which is the one that the host gets. It has no query, and `%2F` in it is not a `/`.
http.query: The sorted names of the query's parameters.
http.headers: The sorted names of the headers, in lower case.
http.size_bytes: The size of the body, or its upper bound if it is `streamed`.
http.streamed: Whether the size of what the program sends is unknown in advance.
http.websocket: Whether the request asks for a WebSocket.
http.secrets: The secrets whose values the gateway will put into the request.
http.misplaced: The secrets whose placeholders are anywhere else than in one of their headers, over TLS, to one of their hosts.
http.own_credentials: The headers, in lower case, that carry a credential other than a placeholder. A query parameter that does has `?` before its name.

input.host_secrets: The secrets that are for the host of a `connect`, whether or not the container has them.
host_secrets.name: The secret's name.
host_secrets.own_credentials: Whether the secret lets a program send credentials of its own to the host.

input.forward: The connection that a sandbox's owner asks to make to it. It is present only for `forward`.
forward.port: The port on the container's loopback.

input.snapshot: The copy of an earlier sandbox's disk that lies over the verified image. It is present for the `create` that starts from it, and for every action in that sandbox.
snapshot.id: The snapshot's id.
snapshot.sandbox: The id of the sandbox that was copied.
snapshot.time: When it was copied, in RFC 3339 and UTC.
snapshot.size_bytes: The snapshot's size.
snapshot.signed: Always false. Programs wrote the content, and no signature of the image's covers it.

input.approval: A person's approval of exactly this request. It is present only when the gateway is about to use one.
approval.id: The approval's id, which is that of the decision that asked for it.
approval.approver: The principal who approved.
approval.rules: The ids of the rules whose `ask` it answers.
input.resume: The sandbox whose disk gets a new container, as after a restart of the gateway. It is present only for that `create`.
resume.id: The sandbox's id.
resume.profile: The profile that it was created with, which is applied again.
