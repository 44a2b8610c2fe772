# Prometheus alert rules for a Sallyport gateway. docs/operations.md lists the scrape jobs that they need.
groups:
  - name: sallyport
    rules:
      - alert: SallyportDown
        expr: up{job="sallyport"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway {{ $labels.instance }} cannot be scraped.
          description: Check that serve is running, and that the scraper's token has not expired.

      - alert: SallyportLimitKills
        expr: |
          sum by (instance) (increase(sallyport_outcomes_total{status=~"timeout|cpu_limit|out_of_memory|output_limit"}[10m])) > 10
          and
          sum by (instance) (increase(sallyport_outcomes_total{status=~"timeout|cpu_limit|out_of_memory|output_limit"}[10m]))
            / sum by (instance) (increase(sallyport_outcomes_total{action=~"run|start|exec"}[10m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Limits end more than a fifth of the programs on {{ $labels.instance }}.
          description: Find the principal with "sallyport audit list". It is stuck in a loop, or needs a larger profile.

      - alert: SallyportOrphans
        expr: increase(sallyport_orphans_removed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The sweeper on {{ $labels.instance }} removed containers that should have been gone.
          description: A gateway was killed, or the engine failed a removal. The gateway's own log names them.

      - alert: SallyportReloadFailing
        expr: sallyport_reload_broken == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.source }} files on {{ $labels.instance }} cannot be loaded.
          description: What is on disk is not what is in force. The gateway's own log names the fault.

      - alert: SallyportLogUnavailable
        expr: sallyport_log_up == 0 or increase(sallyport_log_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The audit log on {{ $labels.instance }} cannot be written, so nothing starts.
          description: Check the state folder's disk, and run "sallyport doctor".

      - alert: SallyportEngineDown
        expr: sallyport_engine_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The container engine of {{ $labels.instance }} does not answer.
          description: Every run fails until it does. Run "sallyport doctor".

      - alert: SallyportPoolFailing
        expr: increase(sallyport_pool_failures_total[5m]) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Warm containers on {{ $labels.instance }} are denied, fail to start or die.
          description: Runs start cold meanwhile. The gateway's own log has the cause.

  - name: sallyport-host
    rules:
      - alert: SallyportHostCPU
        expr: 1 - avg by (instance) (rate(node_cpu_seconds_total{job="node", mode="idle"}[5m])) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CPUs of {{ $labels.instance }} are over 90% busy.
          description: Programs will time out for no fault of their own. Lower capacity.containers, or add CPUs.

      - alert: SallyportHostMemory
        expr: node_memory_MemAvailable_bytes{job="node"} / node_memory_MemTotal_bytes{job="node"} < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has under 10% of its memory available."
          description: Lower capacity.memory, or the size of the pool.

      - alert: SallyportHostDisk
        expr: |
          node_filesystem_avail_bytes{job="node", fstype!~"tmpfs|overlay|squashfs|ramfs"}
            / node_filesystem_size_bytes{job="node"} < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} is over 90% full."
          description: A full disk under the log stops all work. Run "sallyport image prune", or keep payloads for less long.

      - alert: SallyportEngineMemory
        expr: process_resident_memory_bytes{job="docker"} > 2 * 1024 ^ 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The engine on {{ $labels.instance }} holds more than 2 GiB itself.
          description: No sandbox's limit covers this memory. Restart the engine at a quiet time.
