# Example alert rules for Prometheus. They expect every worker's /metrics to be scraped.
groups:
  - name: billet
    rules:
      - alert: BilletNoWriter
        expr: sum by (pool) (billet_writer) == 0 or absent(billet_writer)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker writes pool {{ $labels.pool }}, so nothing is placed. Read the workers' logs."
      - alert: BilletWriterStalled
        expr: billet_writer_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The writer of pool {{ $labels.pool }} cannot commit. NATS may lack a quorum or disk space."
      - alert: BilletPoolRewound
        expr: increase(billet_events_total{kind="pool-rewound"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store of pool {{ $labels.pool }} went back in time. Recent submissions may be gone."
      - alert: BilletSlowCommits
        expr: histogram_quantile(0.99, sum by (pool, le) (rate(billet_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits to pool {{ $labels.pool }} are slow. Look at the NATS servers' disks."
      - alert: BilletHostsLost
        expr: sum by (pool) (billet_hosts{state=~"lost|quarantined"}) / sum by (pool) (billet_hosts) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the hosts of pool {{ $labels.pool }} are lost or quarantined. See billet hosts."
      - alert: BilletTaskWaitsLong
        expr: billet_longest_wait_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "A task has waited for over an hour in pool {{ $labels.pool }}. See billet tasks --state pending, and billet why."
      - alert: BilletServiceLeaderless
        expr: billet_service_leaderless > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Service {{ $labels.service }} has partitions without a leader. See billet why."
      - alert: BilletPartitionWaitsForCopy
        expr: billet_service_waiting > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Service {{ $labels.service }} has partitions whose data is out of reach. See billet why; then bring a host back, or run billet accept-loss."
      - alert: BilletServiceDegraded
        expr: billet_service_replicas{state="ready"} < ignoring (state) billet_service_replicas{state="wanted"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Service {{ $labels.service }} has fewer ready replicas than it asks for. See billet why."
