# Prometheus's alert rules for `hvtrace serve --metrics`. Their thresholds are a start: fit them to your VMs.
groups:
  - name: hvtrace-vms
    rules:
      - alert: HvtraceVcpuStarved
        expr: max without (vcpu, state) (rate(hvtrace_vcpu_seconds_total{state="preempted"}[2m])) > 0.1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A vCPU of {{ $labels.vm }} waits for a CPU of the host {{ $value | humanizePercentage }} of the time.

      - alert: HvtraceNoisyNeighbour
        expr: rate(hvtrace_vcpu_taken_seconds_total{kind=~"vm|process"}[2m]) > 0.1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.kind }} {{ $labels.thief }} takes {{ $value | humanizePercentage }} of a CPU
            from {{ $labels.vm }}.

      - alert: HvtraceVcpuThrottled
        expr: max without (vcpu, state) (rate(hvtrace_vcpu_seconds_total{state="throttled"}[2m])) > 0.1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A CPU quota holds a vCPU of {{ $labels.vm }} back {{ $value | humanizePercentage }} of the time.

      - alert: HvtraceDiskSlow
        expr: histogram_quantile(0.99, rate(hvtrace_disk_request_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The slowest 1% of {{ $labels.vm }}'s disk requests take {{ $value | humanizeDuration }} or more
            in the {{ $labels.side }}.

  - name: hvtrace-itself
    rules:
      - alert: HvtraceClockUnsure
        expr: min_over_time(hvtrace_clock_bound_seconds[10m]) > 0.01 or increase(hvtrace_clock_breaks_total[10m]) > 3
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The clock of {{ $labels.vm }} is poorly known, or keeps stopping, so its traces will be blurred.

      - alert: HvtraceLosingRecords
        expr: increase(hvtrace_lost_records_total[5m]) > 0 or increase(hvtrace_session_lost_records_total[5m]) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Records of {{ $labels.machine }}{{ $labels.session }} keep being lost.

      - alert: HvtraceSessionFailed
        expr: hvtrace_sessions{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A session has failed. `hvtrace status` says why.

      - alert: HvtraceMetricsStale
        expr: time() - last_over_time(hvtrace_horizon_timestamp_seconds[1h]) > 180
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: hvtrace's metrics are {{ $value | humanizeDuration }} old, so its other alerts cannot fire.
