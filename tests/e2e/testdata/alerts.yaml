# For `promtool test rules`. Each case lists all the alerts that fire, so it
# also shows that the others stay quiet.
rule_files: [../../../charts/mooring/files/alerts.yaml]

tests:
  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'mooring_audit_period_seconds{pod="leader"}', values: 300x20 stale}
      - {series: 'mooring_audit_period_seconds{pod="standby"}', values: 0x60}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, service_name, api) (ALERTS{alertstate="firing"})', eval_time: 25m}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MooringNoLeader"}', value: 1}

  - name: Services that stay broken, beside ones that are new or have no pods
    interval: 1m
    input_series:
      - &leader {series: mooring_audit_period_seconds, values: 300x180}
      - {series: 'mooring_service_ready{service_name="broken"}', values: 0x60}
      - {series: 'mooring_service_ready_endpoints{service_name="broken"}', values: 2x60}
      - {series: 'mooring_service_ready{service_name="empty"}', values: 0x60}
      - {series: 'mooring_service_ready_endpoints{service_name="empty"}', values: 0x60}
      - {series: 'mooring_service_ready{service_name="new"}', values: 0x6 1x60}
      - {series: 'mooring_service_ready_endpoints{service_name="new"}', values: 2x60}
      - {series: 'mooring_service_synced{service_name="new"}', values: 0x6 1x60}
      - {series: 'mooring_service_synced{service_name="refused"}', values: 0x60}
      - {series: 'mooring_service_degraded{service_name="lame"}', values: 1x60}
      - {series: 'mooring_service_degraded{service_name="new"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MooringServiceUnreachable", service_name="broken"}', value: 1}
          - {labels: '{alertname="MooringServiceNotSynced", service_name="refused"}', value: 1}
          - {labels: '{alertname="MooringServiceDegraded", service_name="lame"}', value: 1}

  - name: a struggling controller
    interval: 1m
    input_series:
      - *leader
      - {series: 'mooring_cloud_calls_total{api="elbv2"}', values: 0+100x60}
      - {series: 'mooring_cloud_throttled_total{api="elbv2"}', values: 0+20x60}
      - {series: 'mooring_cloud_calls_total{api="ec2"}', values: 0+100x60}
      - {series: 'mooring_cloud_throttled_total{api="ec2"}', values: 0+5x60}
      - {series: 'mooring_sync_duration_seconds_count{result="settled"}', values: 0+10x60}
      - {series: 'mooring_sync_duration_seconds_count{result="error"}', values: 0+10x60}
      - {series: 'mooring_queue_depth{trigger="edit"}', values: 40x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MooringCloudThrottled", api="elbv2"}', value: 1}
          - {labels: '{alertname="MooringSyncsFailing"}', value: 1}
          - {labels: '{alertname="MooringEditsWaiting"}', value: 1}

  - name: a busy controller with one repair and a few errors
    interval: 1m
    input_series:
      - *leader
      - {series: mooring_drift_repairs_total, values: 0x5 3x120}
      - {series: 'mooring_sync_duration_seconds_count{result="settled"}', values: 0+10x120}
      - {series: 'mooring_sync_duration_seconds_count{result="error"}', values: 0+1x120}
      - {series: 'mooring_queue_depth{trigger="audit"}', values: 40x120}
      - {series: mooring_pending_approvals, values: 0x120}
      - {series: mooring_orphans, values: 0x120}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}
      - {expr: *firing, eval_time: 70m}

  - name: things that wait for a person
    interval: 1m
    input_series:
      - *leader
      - {series: mooring_drift_repairs_total, values: 0+1x120}
      - {series: mooring_pending_approvals, values: 1x120}
      - {series: mooring_orphans, values: 2x120}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MooringRepeatedDrift"}', value: 1}
          - {labels: '{alertname="MooringApprovalPending"}', value: 1}
          - {labels: '{alertname="MooringOrphans"}', value: 1}
