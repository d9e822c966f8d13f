# docs/runbook.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tocsin
  labels:
    app.kubernetes.io/name: tocsin
spec:
  groups:
    - name: tocsin
      rules:
        - alert: TocsinStageDown
          expr: |
            absent(tocsin_stage_partitions{stage="router", state="running"} > 0)
            or absent(tocsin_stage_partitions{stage="recipient", state="running"} > 0)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No worker runs a partition of a stage, so nobody is notified.
        - alert: TocsinWorkerDisconnected
          expr: tocsin_worker_connected == 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Worker {{ $labels.pod }} is not in touch with Kafka.
        - alert: TocsinPartitionStuck
          expr: sum by (namespace, stage) (tocsin_stage_partitions{state=~"stalled|failed"}) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: A {{ $labels.stage }} partition makes no progress.
        - alert: TocsinStateLost
          expr: max by (namespace) (tocsin_worker_troubles{cause="state"}) > 0
          labels: {severity: critical}
          annotations:
            summary: An internal topic is lost, and nobody is notified until a rebuild.
        - alert: TocsinPartitionsAdded
          expr: max by (namespace) (tocsin_worker_troubles{cause="partitions"}) > 0
          labels: {severity: critical}
          annotations:
            summary: Partitions were added to the log, and some workspaces wait for a rebuild.
        - alert: TocsinProviderMissing
          expr: tocsin_worker_troubles{cause="providers"} > 0
          for: 30s
          labels: {severity: critical}
          annotations:
            summary: Worker {{ $labels.pod }} lacks a provider that other workers have.
        - alert: TocsinSettingsDiffer
          expr: max by (namespace) (tocsin_worker_troubles{cause="settings"}) > 0
          for: 30s
          labels: {severity: warning}
          annotations:
            summary: Workers decide notifications by different settings.
        - alert: TocsinClockSkewed
          expr: tocsin_worker_troubles{cause="clock"} > 0
          for: 30s
          labels: {severity: warning}
          annotations:
            summary: The clock of worker {{ $labels.pod }} is not the brokers'.
        - alert: TocsinLoadSlow
          expr: min by (namespace, stage, partition) (tocsin_stage_loaded) < 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A {{ $labels.stage }} partition has been loading for 15 minutes.
        - alert: TocsinLagHigh
          expr: sum by (namespace, stage) (tocsin_stage_lag) > 10000
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.stage }} stage is {{ $value }} offsets behind.
        - alert: TocsinPushesLate
          expr: |
            sum by (namespace, provider) (rate(tocsin_push_late_total[5m]))
            / sum by (namespace, provider) (rate(tocsin_deliveries_total{outcome="sent"}[5m]))
            > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Pushes through {{ $labels.provider }} are over 30 s late.
        - alert: TocsinQueueTooLong
          expr: tocsin_worker_troubles{cause="queue"} > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: Worker {{ $labels.pod }} has more queued than it can send before it expires.
        - alert: TocsinNotificationsExpired
          expr: max by (namespace) (tocsin_worker_troubles{cause="expired"}) > 0
          labels: {severity: warning}
          annotations:
            summary: Notifications have expired unsent in the last 15 minutes.
        - alert: TocsinErasureAtRisk
          expr: max by (namespace) (tocsin_worker_troubles{cause="erasure"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: An erasure may miss its deadline in Kafka.
        - alert: TocsinOutOfFiles
          expr: tocsin_worker_troubles{cause="open_files"} > 0
          labels: {severity: critical}
          annotations:
            summary: Worker {{ $labels.pod }} has reached its limit on open files.
        - alert: TocsinProviderPaused
          expr: max by (namespace, provider) (tocsin_providers_paused) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Sending through {{ $labels.provider }} is paused.
        - alert: TocsinPushesFailing
          expr: |
            sum by (namespace, provider) (rate(tocsin_deliveries_total{outcome=~"failed|retrying"}[10m]))
            / sum by (namespace, provider) (rate(tocsin_deliveries_total{outcome!="deferred"}[10m]))
            > 0.2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a fifth of the attempts through {{ $labels.provider }} fail.
        - alert: TocsinDeadLetters
          expr: sum by (namespace) (increase(tocsin_events_total{result="dead"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Invalid events went to the dead letters.
        - alert: TocsinUnknownNames
          expr: |
            sum by (namespace) (increase(tocsin_events_total{result="unknown"}[15m])) > 0
            or sum by (namespace) (increase(tocsin_ignored_fields_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Events have a type or a field that Tocsin ignores.
        - alert: TocsinServeDown
          expr: absent(tocsin_serve_connected == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No server is in touch with Kafka, so the HTTP API and live connections fail.
        - alert: TocsinServeDisconnected
          expr: tocsin_serve_connected == 0 or tocsin_gateway_current == 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Server {{ $labels.pod }} is not in touch with Kafka, or cannot keep up with it.
        - alert: TocsinRequestsFailing
          expr: |
            sum by (namespace, part) (rate(tocsin_serve_requests_total{status="5xx"}[5m]))
            / sum by (namespace, part) (rate(tocsin_serve_requests_total[5m]))
            > 0.05
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of the requests to the {{ $labels.part }} part of the server fail.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tocsin-mirror
  labels:
    app.kubernetes.io/name: tocsin
    app.kubernetes.io/component: mirror
spec:
  groups:
    - name: tocsin-mirror
      rules:
        - alert: TocsinMirrorDown
          expr: absent(tocsin_mirror_state{state="leading"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No mirror leads, so appended events wait in Postgres.
        - alert: TocsinMirrorBehind
          expr: max by (namespace) (tocsin_mirror_oldest_seconds) > 30
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: An event has waited {{ $value | humanizeDuration }} for the mirror.
        - alert: TocsinMirrorErasureAtRisk
          expr: max by (namespace) (tocsin_mirror_erasure_waited) > 0.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: An erasure may miss its deadline in the Postgres log.
