# Plain Prometheus rules for a job named narrowcast. The chart narrows them to its own release.
groups:
  - name: narrowcast
    rules:
      - alert: NarrowcastDown
        expr: absent(narrowcast_ready{job="narrowcast"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica is ready.}
      - alert: NarrowcastRestarting
        # Each change is a start. So is the first value, if it is a time within the window.
        expr: >-
          changes(narrowcast_start_time_seconds{job="narrowcast"}[30m])
          + (min_over_time(narrowcast_start_time_seconds{job="narrowcast"}[30m]) > bool time() - 30 * 60)
          >= 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps restarting; its GPU may be failing."}
      - alert: NarrowcastFailingCalls
        expr: >-
          sum(rate(narrowcast_requests_total{job="narrowcast", code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|UNAVAILABLE|INTERNAL"}[5m]))
          / sum(rate(narrowcast_requests_total{job="narrowcast"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of calls are refused or run out of time."}
      - alert: NarrowcastOverloaded
        expr: min_over_time(narrowcast_queued_calls{job="narrowcast"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Calls always wait for memory on {{ $labels.instance }}."}
      - alert: NarrowcastStalledClients
        expr: increase(narrowcast_stalled_calls_total{job="narrowcast"}[15m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Clients of {{ $labels.instance }} stop in mid-message."}
      - alert: NarrowcastGpuMemoryLow
        expr: >-
          narrowcast_gpu_memory_used_bytes{job="narrowcast"}
          / narrowcast_gpu_memory_total_bytes{job="narrowcast"} > 0.98
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.device }} on {{ $labels.instance }} is full; a restart may find no room."}
