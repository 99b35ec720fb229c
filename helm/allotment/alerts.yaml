# Prometheus alerting rules. Each keeps the label `namespace`, so that one Prometheus can watch several clusters.
groups:
  - name: allotment
    rules:
      - alert: AllotmentNoLeader
        expr: sum by (namespace) (allotment_leader) < 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher leads, so no job starts.
          runbook: Run `allot status`. If Redis does not answer, restore it; otherwise read the dispatchers' logs.
      - alert: AllotmentDispatchersDown
        expr: >-
          count by (namespace) (max_over_time(allotment_leader[6h])) unless count by (namespace) (allotment_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher answers on its metrics port.
          runbook: Start `allot dispatcher`. If one runs, check its `--metrics-host` and Prometheus's targets.
      - alert: AllotmentLeaderFlapping
        expr: sum by (namespace) (increase(allotment_leader_terms_total[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: Leadership has begun anew more than 4 times in 15 minutes.
          runbook: Look for "stepped down" in the dispatchers' logs. If Redis is slow, raise `leader_lease`.
      - alert: AllotmentDispatcherSaturated
        expr: max by (namespace) (sum without (phase) (rate(allotment_cycle_seconds_sum[5m]))) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The leader is busy for over 90% of the time.
          runbook: See which phase dominates on the overview. For `commit` check Redis; otherwise give it a faster core.
      - alert: AllotmentNodeLost
        # A lost node stays listed for the retention, so this is only about those that were lost lately.
        expr: >-
          count by (namespace, node) (allotment_node_state{state="lost"})
          and count by (namespace, node) (max_over_time(allotment_node_state{state!="lost"}[30m]))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} stopped renewing its lease.
          runbook: Check its machine and restart `allot node`. `allot jobs --state failed` lists jobs that did not move.
      - alert: AllotmentNodeUnhealthy
        expr: count by (namespace, node) (allotment_node_state{state="unhealthy"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} takes no jobs.
          runbook: Run `allot nodes` for the cause. Free its memory or disk, or restore its way to the broker.
      - alert: AllotmentJobsCannotRun
        expr: sum by (namespace, group) (allotment_jobs_waiting{reason=~"infeasible|unregistered|no_nodes"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs of group {{ $labels.group }} fit no node that the cluster has.
          runbook: Run `allot why ID` on one. Add a node that fits, or cancel the jobs and mend their needs or task name.
      - alert: AllotmentJobsWaitingLong
        expr: >-
          max by (namespace, group)
          (allotment_oldest_wait_seconds{reason!~"delayed|paused|prerequisite|infeasible|unregistered|no_nodes"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job of group {{ $labels.group }} has waited for over 30 minutes.
          runbook: Run `allot top` for the reason. Add nodes for `capacity`; otherwise look at the key, limit or quota.
      - alert: AllotmentGroupShortOfNodes
        expr: >-
          max by (namespace, group) (allotment_group_nodes_needed)
          > sum by (namespace, group) (allotment_group_nodes{state!~"draining|lost"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Group {{ $labels.group }} has needed more nodes than it has for 30 minutes.
          runbook: Run `allot demand`. Check the autoscaler's maximum, and whether new nodes fail to start or to join.
      - alert: AllotmentJobsFailing
        expr: >-
          sum by (namespace) (rate(allotment_jobs_finished_total{state="failed"}[10m]))
          / sum by (namespace) (rate(allotment_jobs_finished_total{state=~"failed|succeeded"}[10m])) > 0.1
          and sum by (namespace) (increase(allotment_jobs_finished_total{state="failed"}[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of jobs fail.
          runbook: Run `allot failures` for the causes, and `allot retry` once they are mended.
      - alert: AllotmentAttemptsLost
        expr: >-
          sum by (namespace, reason)
          (increase(allotment_attempts_lost_total{reason=~"lost|crashed|out_of_memory"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: More than 3 attempts ended as {{ $labels.reason }} in 15 minutes.
          runbook: Run `allot history ID` on one. For `out_of_memory` declare more memory; otherwise read the node's log.
      - alert: AllotmentInvalidRecords
        # A dispatcher finds most as it starts, and Prometheus sees no increase in a series that is born above 0.
        expr: >-
          sum by (namespace, kind) (increase(allotment_invalid_records_total[15m]) > 0
          or (allotment_invalid_records_total > 0 unless allotment_invalid_records_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: A record of kind {{ $labels.kind }} could not be handled.
          runbook: Run `allot jobs --state failed` for a job. The dispatcher's errors name any other, and the remedy.
      - alert: AllotmentServiceShortOfReplicas
        expr: >-
          max by (namespace, service_name) (allotment_service_replicas_healthy)
          < max by (namespace, service_name) (allotment_service_replicas_wanted)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Service {{ $labels.service_name }} has fewer healthy replicas than it should.
          runbook: Run `allot why SERVICE`. Add a node that fits, or mend a replica that crashes or fails its check.
      - alert: AllotmentServiceNotPromoted
        expr: >-
          max by (namespace, service_name) (allotment_service_promoted) == 0
          and max by (namespace, service_name) (allotment_service_promoted_wanted) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Service {{ $labels.service_name }} has no promoted replica.
          runbook: Run `allot why SERVICE`. Check the promotion's ticket, and that a healthy replica may be promoted.
      - alert: AllotmentScheduleFailing
        expr: max by (namespace, schedule) (allotment_schedule_state{state="failing"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Schedule {{ $labels.schedule }} cannot make its run.
          runbook: Run `allot schedules NAME`, which says why. `allot trigger NAME` makes up for a missed run.
