# The built-in settings, as Rego sees them under data.config: bytes, milliseconds
# and millicores. A site's data files are converted to these units and merged over these.
profiles:
  default:
    memory_bytes: 67108864 # 64 MiB
    millicores: 500
    pids: 16
    cpu_time_ms: 2000
    timeout_ms: 8000
    open_files: 64
    tmpfs_bytes: 16777216 # 16 MiB
  standard:
    memory_bytes: 268435456 # 256 MiB
    millicores: 500
    pids: 64
    cpu_time_ms: 15000
    timeout_ms: 15000
    open_files: 1024
    tmpfs_bytes: 100663296 # 96 MiB
  build:
    memory_bytes: 2147483648 # 2 GiB
    millicores: 2000
    pids: 512
    cpu_time_ms: 1200000
    timeout_ms: 600000
    open_files: 8192
    tmpfs_bytes: 805306368 # 768 MiB
    tmpfs_exec: true
  workspace:
    memory_bytes: 2147483648 # 2 GiB
    millicores: 2000
    pids: 512
    cpu_time_ms: 1200000
    timeout_ms: 600000
    open_files: 8192
    tmpfs_bytes: 805306368 # 768 MiB
    tmpfs_exec: true
    disk_bytes: 4294967296 # 4 GiB
    root: true
    cut_output: true

# What a profile has unless it says otherwise.
base:
  tmpfs_exec: false
  root: false
  cut_output: false
  disk_bytes: 0 # no disk, and so a read-only root
  swap_bytes: 0
  output_bytes: 1048576 # 1 MiB
  collect_bytes: 8388608 # 8 MiB
  transfer_bytes: 268435456 # 256 MiB
  ttl_ms: 1800000 # 30 min
  idle_ms: 600000 # 10 min; 0 means as long as the ttl

doors:
  docker:
    profile: standard
    ttl_ms: 9000000 # 2 h 30 min
    idle_ms: 0
  e2b:
    profile: standard
    idle_ms: 0

# The terms of every principal, before those of its labels and its name.
defaults:
  profiles: ["*"] # all but workspace and those with root
  workspace: false
  ports: false
  ceilings:
    memory_bytes: 2147483648 # 2 GiB
    swap_bytes: 0
    millicores: 2000
    pids: 512
    cpu_time_ms: 1200000
    timeout_ms: 600000
    open_files: 8192
    disk_bytes: 17179869184 # 16 GiB
    ttl_ms: 14400000 # 4 h
  containers: 32
  memory_bytes: 0 # of all its containers together; 0 means the gateway's default share
  disk_bytes: 0 # of all its disks and snapshots together; 0 means the gateway's default share
  log_budget_bytes: 4294967296 # 4 GiB in 24 h
  uploads: full
  rate: 5000
  burst: 10000
  strict: false
  mounts: []
  egress: [] # hosts only; what a site says about their requests is beside it, as request_rules
  secrets: []
  private_addresses: []
labels:
  workspace=true: {workspace: true, ports: true}
principals: {}

# What a back end may leave unenforced.
accept_unenforced: []

modes: {}
exceptions: []

builds:
  - [npm, ci]
  - [npm, install]
  - [npm, run, build]
  - [pnpm, install]
  - [pnpm, build]
  - [pnpm, run, build]
  - [yarn, install]
  - [yarn, build]
  - [cargo, build]
  - [cargo, test]
  - [go, build]
  - [go, install]
  - [go, test]
  - [make]
  - [cmake]
  - [ninja]
  - [cc]
  - [c++]
  - [gcc]
  - [g++]
  - [clang]
  - [rustc]
  - [mvn]
  - [gradle]
  - [pip, install]
  - [pip3, install]
  - [python, -m, pip, install]
  - [python3, -m, pip, install]
  - [uv, sync]
  - [uv, pip, install]

commands:
  allow: []
  deny: []
content:
  deny_imports: []
attestations:
  builders: []
  max_age_ms: 7776000000 # 90 days

site: {}

# Computed when a site is loaded: for each of its packages, the parts of the input that its rule
# reads and that can be incomplete ("command", "attestations", "predicates", and those of "content").
site_reads: {}
