# For promtool: a healthy installation raises no alert, and a broken one raises each.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tocsin_stage_partitions{stage="router", state="running"}', values: 8x30}
      - {series: 'tocsin_stage_partitions{stage="recipient", state="running"}', values: 8x30}
      - {series: 'tocsin_stage_partitions{stage="router", state="stalled"}', values: 0x30}
      - {series: tocsin_worker_connected, values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="settings"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="providers"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="clock"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="partitions"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="state"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="open_files"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="expired"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="queue"}', values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="erasure"}', values: 0x30}
      - {series: tocsin_stage_loaded, values: 1x30}
      - {series: tocsin_stage_lag, values: 12x30}
      - {series: 'tocsin_push_late_total', values: 3x30}
      - {series: 'tocsin_serve_connected', values: 1x30}
      - {series: 'tocsin_gateway_current', values: 1x30}
      - {series: 'tocsin_serve_requests_total{status="2xx"}', values: 0+100x30}
      - {series: 'tocsin_serve_requests_total{status="5xx"}', values: 0+1x30}
      - {series: tocsin_providers_paused, values: 0x30}
      - {series: 'tocsin_deliveries_total{outcome="sent"}', values: 0+100x30}
      - {series: 'tocsin_deliveries_total{outcome="failed"}', values: 0+1x30}
      - {series: 'tocsin_events_total{result="dead"}', values: 3x30}
      - {series: tocsin_ignored_fields_total, values: 3x30}
      - {series: 'tocsin_mirror_state{state="leading"}', values: 1x30}
      - {series: tocsin_mirror_oldest_seconds, values: 1x30}
      - {series: tocsin_mirror_erasure_waited, values: 0.04x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: 'tocsin_stage_partitions{stage="router", state="running"}', values: 0x30}
      - {series: 'tocsin_stage_partitions{stage="recipient", state="running"}', values: 8x30}
      - {series: 'tocsin_stage_partitions{stage="router", state="stalled"}', values: 8x30}
      - {series: tocsin_worker_connected, values: 0x30}
      - {series: 'tocsin_worker_troubles{cause="settings"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="providers"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="clock"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="partitions"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="state"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="open_files"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="expired"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="queue"}', values: 1x30}
      - {series: 'tocsin_worker_troubles{cause="erasure"}', values: 1x30}
      - {series: tocsin_stage_loaded, values: 0x30}
      - {series: tocsin_stage_lag, values: 20000x30}
      - {series: 'tocsin_push_late_total', values: 0+5x30}
      - {series: 'tocsin_serve_connected', values: 0x30}
      - {series: 'tocsin_gateway_current', values: 0x30}
      - {series: 'tocsin_serve_requests_total{status="2xx"}', values: 0+100x30}
      - {series: 'tocsin_serve_requests_total{status="5xx"}', values: 0+20x30}
      - {series: tocsin_providers_paused, values: 1x30}
      - {series: 'tocsin_deliveries_total{outcome="sent"}', values: 0+100x30}
      - {series: 'tocsin_deliveries_total{outcome="failed"}', values: 0+100x30}
      - {series: 'tocsin_events_total{result="dead"}', values: 0+1x30}
      - {series: tocsin_ignored_fields_total, values: 0+1x30}
      - {series: 'tocsin_mirror_state{state="leading"}', values: 0x30}
      - {series: tocsin_mirror_oldest_seconds, values: 0+60x30}
      - {series: tocsin_mirror_erasure_waited, values: 0.6x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 25}]
