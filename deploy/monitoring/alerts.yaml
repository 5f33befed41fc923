# Prometheus alert rules. They expect the nodes to be scraped as the job "ravenna", with a --monitor token.
groups:
  - name: ravenna
    rules:
      - alert: RavennaDown
        expr: up{job="ravenna"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run `ravenna cluster status`."
      - alert: RavennaDamagedPack
        expr: increase(ravenna_damaged_packs_total[1h]) > 0
        labels: {severity: page}
        annotations:
          summary: A stored pack is missing or corrupt. The log names the repository; run `ravenna fsck`.
      - alert: RavennaRepositoryNotWhole
        expr: ravenna_incomplete_repositories > 0
        labels: {severity: page}
        annotations:
          summary: Repositories lack packs, history or LFS objects. The log of {{ $labels.instance }} names them; run `ravenna fsck`.
      - alert: RavennaDiskFull
        expr: ravenna_disk_full == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The disk of {{ $labels.instance }} is too full for writes. Add room, or delete branches and run `ravenna gc`.
      - alert: RavennaArchiveFails  # Prometheus renames the metric's own label `job`.
        expr: increase(ravenna_background_failures_total{exported_job=~"archive|compact_etcd"}[5m]) > 2
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The log is not being archived, or etcd is not being compacted, so the log store is filling up. The node's log has the cause.
      - alert: RavennaRequestsFail
        expr: sum(rate(ravenna_request_seconds_count{status=~"5.."}[5m])) / sum(rate(ravenna_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests fail on the server's side.
      - alert: RavennaBackgroundWorkFails
        expr: increase(ravenna_background_failures_total[15m]) > 2
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Periodic work keeps failing on {{ $labels.instance }}. The log has the cause.
      - alert: RavennaCompactionFails  # A collection that keeps failing is tried only once an hour.
        expr: increase(ravenna_background_failures_total{exported_job="compaction"}[75m]) > 0
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: A merge, a collection or a purge keeps failing, so deleted data may not be erased. The log of {{ $labels.instance }} has the cause.
      - alert: RavennaWorkersRestart
        expr: increase(ravenna_worker_restarts_total[15m]) > 2
        labels: {severity: ticket}
        annotations:
          summary: Processes keep dying on {{ $labels.instance }}. Look at its memory and its disk.
      - alert: RavennaCompactionBehind
        expr: rate(ravenna_throttled_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Pushes wait for compaction. Add --compactors, or a compactor node.
      - alert: RavennaPushesSlow
        expr: histogram_quantile(0.5, sum by (le) (rate(ravenna_request_seconds_bucket{route="git-receive-pack"}[5m]))) > 2.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The median push takes over 2.5 s. Run `ravenna top`.
      - alert: RavennaCoreFull
        expr: rate(process_cpu_seconds_total{job="ravenna"}[5m]) > 0.9
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A serving process on {{ $labels.instance }} has filled its core. Add --workers, or a node.
      - alert: RavennaFilesRunOut
        expr: process_open_fds{job="ravenna"} / process_max_fds{job="ravenna"} > 0.8
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of open files."
