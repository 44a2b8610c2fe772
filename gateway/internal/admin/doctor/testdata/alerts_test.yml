rule_files: [../../../../../docs/deploy/alerts.yml]
tests:
  # Everything is wrong on "bad", and nothing on "good".
  - interval: 1m
    input_series:
      - {series: 'up{job="sallyport",instance="bad"}', values: 0+0x30}
      - {series: 'up{job="sallyport",instance="good"}', values: 1+0x30}
      - {series: 'sallyport_outcomes_total{instance="bad",action="run",status="timeout"}', values: 0+5x30}
      - {series: 'sallyport_outcomes_total{instance="bad",action="run",status="exited"}', values: 0+5x30}
      - {series: 'sallyport_outcomes_total{instance="good",action="run",status="timeout"}', values: 0+5x30}
      - {series: 'sallyport_outcomes_total{instance="good",action="run",status="exited"}', values: 0+500x30}
      - {series: 'sallyport_orphans_removed_total{instance="bad"}', values: 0+1x30}
      - {series: 'sallyport_orphans_removed_total{instance="good"}', values: 3+0x30}
      - {series: 'sallyport_reload_broken{instance="bad",source="policy"}', values: 1+0x30}
      - {series: 'sallyport_reload_broken{instance="good",source="policy"}', values: 0+0x30}
      - {series: 'sallyport_log_up{instance="bad"}', values: 1+0x30}
      - {series: 'sallyport_log_failures_total{instance="bad"}', values: 0+1x30}
      - {series: 'sallyport_log_up{instance="good"}', values: 1+0x30}
      - {series: 'sallyport_engine_up{instance="bad"}', values: 0+0x30}
      - {series: 'sallyport_engine_up{instance="good"}', values: 1+0x30}
      - {series: 'sallyport_pool_failures_total{instance="bad"}', values: 0+1x30}
      - {series: 'sallyport_pool_failures_total{instance="good"}', values: 1+0x30}
      - {series: 'node_cpu_seconds_total{job="node",instance="bad",mode="idle"}', values: 0+3x30}
      - {series: 'node_cpu_seconds_total{job="node",instance="good",mode="idle"}', values: 0+30x30}
      - {series: 'node_memory_MemAvailable_bytes{job="node",instance="bad"}', values: 5+0x30}
      - {series: 'node_memory_MemTotal_bytes{job="node",instance="bad"}', values: 100+0x30}
      - {series: 'node_memory_MemAvailable_bytes{job="node",instance="good"}', values: 50+0x30}
      - {series: 'node_memory_MemTotal_bytes{job="node",instance="good"}', values: 100+0x30}
      - {series: 'node_filesystem_avail_bytes{job="node",instance="bad",fstype="ext4"}', values: 5+0x30}
      - {series: 'node_filesystem_size_bytes{job="node",instance="bad",fstype="ext4"}', values: 100+0x30}
      - {series: 'node_filesystem_avail_bytes{job="node",instance="good",fstype="squashfs"}', values: 0+0x30}
      - {series: 'node_filesystem_size_bytes{job="node",instance="good",fstype="squashfs"}', values: 100+0x30}
      - {series: 'process_resident_memory_bytes{job="docker",instance="bad"}', values: 3000000000+0x30}
      - {series: 'process_resident_memory_bytes{job="docker",instance="good"}', values: 300000000+0x30}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="bad"}', value: 11}
