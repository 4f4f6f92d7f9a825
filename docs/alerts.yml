# Example Prometheus rules. The thresholds are a start: set them from your own traffic.
# AnnalistSlowSyncs reads a summary, which is what the exporter gives unless you set buckets.
groups:
  - name: annalist
    rules:
      - alert: AnnalistUnhealthy
        expr: annalist_healthy == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot store commands"
          description: A write failed, and the store does not reopen. Check the disk's space and the log.

      - alert: AnnalistFailedWrites
        expr: increase(annalist_failed_writes_total[10m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Writes have failed on {{ $labels.instance }}"
          description: The runtime recovers by itself, but the disk may be full or failing.

      - alert: AnnalistUnknownOutcomes
        expr: increase(annalist_calls_total{outcome="unknown"}[10m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Commands to {{ $labels.kind }} ended with an unknown outcome"
          description: A caller without an idempotency key must read before it sends again.

      - alert: AnnalistOverloaded
        expr: rate(annalist_calls_total{outcome="overloaded"}[5m]) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "Calls to {{ $labels.kind }} find no room"
          description: Look for a hot key or slow syncs on the status page.

      - alert: AnnalistManyConflicts
        expr: >
          sum without (outcome) (rate(annalist_calls_total{outcome="conflict"}[5m]))
          / sum without (outcome) (rate(annalist_calls_total[5m])) > 0.25
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Over a quarter of the calls to {{ $labels.kind }} conflict"
          description: Let the handler decide, rather than callers who expect a version.

      - alert: AnnalistSlowSyncs
        expr: annalist_sync_seconds{quantile="0.99"} > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Syncs are slow on {{ $labels.instance }}"
          description: Every command waits for one. Check what else uses the disk.

      - alert: AnnalistLocksExpire
        expr: increase(annalist_lock_expiries_total[15m]) > 10
        labels: { severity: ticket }
        annotations:
          summary: "Locks expire on {{ $labels.instance }}"
          description: Their holders are too slow, and other callers wait for them.

      - alert: AnnalistReaderStuck
        expr: annalist_reader_stuck == 1
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.name }} makes no progress"
          description: The status page shows its last failure.

      - alert: AnnalistReaderFallsBehind
        expr: annalist_reader_lag > 100000 and deriv(annalist_reader_lag[10m]) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.name }} falls behind"
          description: It is paused, or slower than the log grows.

      - alert: AnnalistParkedWork
        expr: annalist_parked_commands > 0 or annalist_reader_parked_keys > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Work is parked on {{ $labels.instance }}"
          description: It waits until someone retries or skips it. The status page shows why.

      - alert: AnnalistLongHistory
        expr: annalist_long_history_events > 0
        labels: { severity: ticket }
        annotations:
          summary: "A new build will be slow to load an entity of kind {{ $labels.kind }}"
          description: Give the kind a STATE_VERSION, so that its snapshots outlive a deploy.

      - alert: AnnalistSnapshotsFail
        expr: increase(annalist_failed_snapshots_total[1h]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "States of kind {{ $labels.kind }} do not survive encoding"
          description: Look for a skipped field or a NaN. Loads replay whole histories meanwhile.
