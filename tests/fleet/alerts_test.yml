# For `promtool test rules`: each alert fires for one series that is bad, and for none that is good.
rule_files: [../../fleet/alerts.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      - {series: 'hvtrace_vcpu_seconds_total{vm="bad",vcpu="0",state="preempted"}', values: 0+0x40}
      - {series: 'hvtrace_vcpu_seconds_total{vm="bad",vcpu="1",state="preempted"}', values: 0+15x40}
      - {series: 'hvtrace_vcpu_seconds_total{vm="bad",vcpu="1",state="throttled"}', values: 0+6x40}
      - {series: 'hvtrace_vcpu_seconds_total{vm="good",vcpu="0",state="preempted"}', values: 0+1x40}
      - {series: 'hvtrace_vcpu_seconds_total{vm="good",vcpu="0",state="guest"}', values: 0+29x40}
      - {series: 'hvtrace_vcpu_taken_seconds_total{vm="bad",kind="vm",thief="good"}', values: 0+15x40}
      - {series: 'hvtrace_vcpu_taken_seconds_total{vm="good",kind="unknown"}', values: 0+15x40}
      - {series: 'hvtrace_disk_request_seconds_bucket{vm="bad",side="guest",le="0.1"}', values: 0+0x40}
      - {series: 'hvtrace_disk_request_seconds_bucket{vm="bad",side="guest",le="0.25"}', values: 0+9x40}
      - {series: 'hvtrace_disk_request_seconds_bucket{vm="bad",side="guest",le="+Inf"}', values: 0+9x40}
      - {series: 'hvtrace_disk_request_seconds_bucket{vm="bad",side="host",le="0.1"}', values: 0+9x40}
      - {series: 'hvtrace_disk_request_seconds_bucket{vm="bad",side="host",le="+Inf"}', values: 0+9x40}
      - {series: 'hvtrace_clock_bound_seconds{vm="bad"}', values: 0.05+0x40}
      - {series: 'hvtrace_clock_bound_seconds{vm="good"}', values: 0.001+0x30 0.05+0x9}
      - {series: 'hvtrace_lost_records_total{machine="bad"}', values: 0+5x40}
      - {series: 'hvtrace_session_lost_records_total{session="good"}', values: 7+0x40}
      - {series: 'hvtrace_sessions{state="failed"}', values: 1+0x40}
      - {series: 'hvtrace_horizon_timestamp_seconds{instance="bad"}', values: 0+30x4 stale}
      - {series: 'hvtrace_horizon_timestamp_seconds{instance="good"}', values: 0+30x40}
    promql_expr_test:
      - expr: max without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="HvtraceVcpuStarved",vm="bad"}'}
          - {value: 1, labels: '{alertname="HvtraceNoisyNeighbour",vm="bad",kind="vm",thief="good"}'}
          - {value: 1, labels: '{alertname="HvtraceVcpuThrottled",vm="bad"}'}
          - {value: 1, labels: '{alertname="HvtraceDiskSlow",vm="bad",side="guest"}'}
          - {value: 1, labels: '{alertname="HvtraceClockUnsure",vm="bad"}'}
          - {value: 1, labels: '{alertname="HvtraceLosingRecords",machine="bad"}'}
          - {value: 1, labels: '{alertname="HvtraceSessionFailed",state="failed"}'}
          - {value: 1, labels: '{alertname="HvtraceMetricsStale",instance="bad"}'}
