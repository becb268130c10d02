# Prometheus alert rules for Onemore. Scrape all processes of one game as one job, with the read key as a bearer token.
# Figures of the game are the same from every process, so the rules take their max.
groups:
  - name: onemore
    rules:
      - alert: OnemoreNotScraped
        expr: absent(onemore_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process of Onemore answers Prometheus. Check that one runs, and that the scrape has the read key.

      - alert: OnemoreCannotReachItsServers
        expr: onemore_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: This process cannot reach Redis or the log, or Redis is being restored. Its own log says which.

      - alert: OnemoreArchiveFailing
        expr: sum by (job, reason) (increase(onemore_archive_failures_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The archive cannot be used, so events wait in the log until its retention ends. Read the trainer's log.

      # A busy game always has some lag, so it is judged by how long it would take to drain.
      - alert: OnemoreLagging
        expr: max by (job) (onemore_lag_records) > 300 * max by (job) (rate(onemore_events_received_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over five minutes of work waits in the log. Workers or the archiver are down or too slow, or Redis is full.

      # In a game that sleeps at night, mute this for those hours, or raise stale_after.
      - alert: OnemoreStale
        expr: max by (job) (onemore_stale) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The clock has stopped for want of play, so answers are stale. Check whatever sends the events.

      - alert: OnemoreShortfall
        expr: max by (job) (onemore_shortfalls) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Less play arrives than was expected, so triggers hold their messages. See the shortfalls in /v1/status.

      - alert: OnemoreFeedGap
        expr: max by (job) (onemore_open_gaps) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Far less play arrives than was expected. The gaps in /v1/status say whose, and since when.

      - alert: OnemoreClockBehind
        expr: max by (job) (onemore_clock_age_seconds) > 600 and max by (job) (onemore_stale) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Play arrives, but the clock is over ten minutes behind. No trainer runs, or workers lag.

      # For a game that is played every day.
      - alert: OnemoreNotLearning
        expr: max by (job) (onemore_model_age_seconds) > 2 * 86400 and max by (job) (onemore_stale) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model has not changed for two days. Read the trainer's log, and the gaps in /v1/status.

      - alert: OnemoreRejectingEvents
        expr: >
          max by (job) (sum by (job, instance) (rate(onemore_events_rejected_total[15m])))
          > 0.1 * max by (job) (rate(onemore_events_received_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of events are rejected. /v1/rejections has the latest, with their causes.

      # A restart or a failover makes a few, and then they stop.
      - alert: OnemoreCommitsConflict
        expr: sum by (job, role) (increase(onemore_commit_conflicts_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The store keeps changing under its writers. Look for paused processes, or a Redis that loses writes.

      - alert: OnemoreDeliveriesStuck
        expr: >
          max by (job, outbox) (increase(onemore_delivery_errors_total[1h])) > 0
          and max by (job, outbox) (onemore_messages_pending) > 0
          and max by (job, outbox) (increase(onemore_messages_total{status="delivered"}[5m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The destination takes no messages, and they are being retried. The trigger's page has its answer.

      - alert: OnemoreDeliveriesFailed
        expr: max by (job, outbox) (increase(onemore_messages_total{status="failed"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages were given up on. The trigger's page has the destination's answer.

      - alert: OnemoreTriggerUnserved
        expr: max by (job) (onemore_triggers_unserved) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No running trainer has a trigger's destination. Start one with that --destination.

      - alert: OnemoreDestinationDisabled
        expr: max by (job, destination) (onemore_destination_disabled) == 1
        labels: {severity: warning}
        annotations:
          summary: A receiver answered 410 Gone, so nothing is sent to it. Correct its address, or enable it again.

      - alert: OnemoreRetentionDropped
        expr: max by (job, segment) (onemore_retention_alarm) == 1
        labels: {severity: warning}
        annotations:
          summary: Fewer players come back than were expected to. /v1/alarms says how many, and since when.
