# Each rule has a series that must raise it and one that must not. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'forebay_queue_length{queue="growing"}', values: 20000+100x90}
      - {series: 'forebay_queue_length{queue="draining"}', values: 90000-100x90}
      - {series: 'forebay_queue_oldest_seconds{queue="forgotten"}', values: 0+60x90}
      - {series: 'forebay_queue_oldest_seconds{queue="paused"}', values: 0+60x90}
      - {series: 'forebay_queue_paused{queue="paused"}', values: 1+0x90}
      - {series: 'forebay_queue_parked{queue="stuck"}', values: 3+0x90}
      - {series: 'forebay_queue_parked{queue="freed"}', values: 3+0x50 0+0x40}
      - {series: 'forebay_storage_disk_room_bytes{instance="fast"}', values: 3000-10x90}
      - {series: 'forebay_storage_disk_room_bytes{instance="slow"}', values: 3000-1x90}
      - {series: 'forebay_storage_disk_full{instance="full"}', values: 1+0x90}
      - {series: 'forebay_storage_disk_full{instance="roomy"}', values: 0+0x90}
      - {series: 'forebay_raft_has_leader{instance="alone"}', values: 0+0x90}
      - {series: 'forebay_raft_has_leader{instance="electing"}', values: 1+0x59 0 1+0x29}
      - {series: 'forebay_raft_member_up{instance="lost"}', values: 0+0x90}
      - {series: 'forebay_raft_member_up{instance="restarting"}', values: 1+0x57 0 0 0 1+0x29}
      - {series: 'forebay_source_link_up{instance="stopped"}', values: 0+0x90}
      - {series: 'forebay_source_link_up{instance="loading"}', values: 1+0x50 0+0x40}
    promql_expr_test:
      - expr: count by (alertname, queue, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="BacklogGrowing", queue="growing"}', value: 1}
          - {labels: '{alertname="JobsWaiting", queue="forgotten"}', value: 1}
          - {labels: '{alertname="JobsParked", queue="stuck"}', value: 1}
          - {labels: '{alertname="DiskFullWithinSixHours", instance="fast"}', value: 1}
          - {labels: '{alertname="DiskFull", instance="full"}', value: 1}
          - {labels: '{alertname="GroupWithoutLeader", instance="alone"}', value: 1}
          - {labels: '{alertname="MemberDown", instance="lost"}', value: 1}
          - {labels: '{alertname="SourceLinkDown", instance="stopped"}', value: 1}
