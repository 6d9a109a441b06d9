groups:
  - name: mooring
    rules:
      - alert: MooringNoLeader
        # Only the leader sets this gauge.
        expr: absent(mooring_audit_period_seconds > 0)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Mooring replica is leading. Balancers keep serving, but no longer follow nodes or Services.

      - alert: MooringServiceUnreachable
        # A new NLB takes about five minutes to serve.
        expr: >-
          max by (service_namespace, service_name) (mooring_service_ready) == 0
          and max by (service_namespace, service_name) (mooring_service_ready_endpoints) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service_namespace }}/{{ $labels.service_name }} has ready pods, but its balancer is not ready."

      - alert: MooringServiceNotSynced
        expr: max by (service_namespace, service_name) (mooring_service_synced) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The balancer of {{ $labels.service_namespace }}/{{ $labels.service_name }} is not what the Service asks for."

      - alert: MooringServiceDegraded
        expr: max by (service_namespace, service_name) (mooring_service_degraded) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Part of the balancer of {{ $labels.service_namespace }}/{{ $labels.service_name }} does not work."

      - alert: MooringCloudThrottled
        expr: >-
          sum by (api) (rate(mooring_cloud_throttled_total[10m]))
          / sum by (api) (rate(mooring_cloud_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.api }} API throttles more than a tenth of Mooring's calls."

      - alert: MooringSyncsFailing
        expr: >-
          sum(rate(mooring_sync_duration_seconds_count{result="error"}[10m]))
          / sum(rate(mooring_sync_duration_seconds_count[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of Mooring's syncs fail.

      - alert: MooringEditsWaiting
        expr: max(mooring_queue_depth{trigger="edit"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Edited Services have been queueing for 15 minutes.

      - alert: MooringRepeatedDrift
        # One repair leaves the window before the alert fires.
        expr: sum(increase(mooring_drift_repairs_total[30m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something else keeps changing Mooring's cloud resources. See the DriftRepaired events.

      - alert: MooringApprovalPending
        expr: max(mooring_pending_approvals) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A disruptive change awaits approval. Run mooring status.

      - alert: MooringOrphans
        expr: max(mooring_orphans) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Cloud resources have outlived their Service. Run mooring orphans.
