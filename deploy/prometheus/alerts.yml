# Alert rules for forebay's metrics. `promtool test rules alerts.test.yml` checks them.
groups:
  - name: forebay
    rules:
      - alert: BacklogGrowing
        expr: forebay_queue_length > 10000 and deriv(forebay_queue_length[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The workers of {{ $labels.queue }} do not keep up.
      - alert: JobsWaiting
        expr: forebay_queue_oldest_seconds > 900 unless forebay_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.queue }} has waited for over 15 minutes.
      - alert: JobsParked
        expr: forebay_queue_parked > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The dead letters of {{ $labels.queue }} have no list that takes them.
          runbook: docs/leases.md#the-life-of-a-job
      - alert: DiskFullWithinSixHours
        expr: predict_linear(forebay_storage_disk_room_bytes[1h], 6 * 3600) <= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At this rate, new jobs will be refused within six hours.
          runbook: docs/runbook.md#a-full-disk
      - alert: DiskFull
        expr: forebay_storage_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: New jobs are refused. Workers can still drain the queues.
          runbook: docs/runbook.md#a-full-disk
      - alert: GroupWithoutLeader
        expr: forebay_raft_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: This node cannot serve clients.
          runbook: docs/runbook.md#a-lost-majority
      - alert: MemberDown
        expr: forebay_raft_member_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A member does not answer. One more loss may stop the group.
          runbook: docs/runbook.md#a-lost-node
      - alert: SourceLinkDown
        expr: forebay_source_link_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This node does not keep up a copy of the Redis that it follows.
          runbook: docs/from-redis.md#if-following-stops
