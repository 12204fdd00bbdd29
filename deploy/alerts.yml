# Example Prometheus rules, for jobs named counterfoil-ledger and counterfoil-witness.
# docs/operations.md says how to scrape them, and what each metric means.
groups:
  - name: counterfoil
    rules:
      - alert: CounterfoilDown
        expr: up{job=~"counterfoil-(ledger|witness)"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped"
          description: It is down, or its certificate or the scraper's token is no longer good.

      - alert: CounterfoilCertificateExpiring
        expr: counterfoil_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 14 days left"
          description: Replace its files; no restart is needed. For short-lived certificates, lower this threshold.

      - alert: CounterfoilLimitReached
        expr: rate(counterfoil_limited_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients at its limit of {{ $labels.limit }}"
          description: See docs/limits.md.

  - name: counterfoil-ledger
    rules:
      - alert: CounterfoilLedgerAlarm
        expr: counterfoil_ledger_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "A witness disputes the history or the clock of {{ $labels.instance }}"
          description: Run `counterfoil status`, and talk to that witness's operator.

      - alert: CounterfoilDamage
        expr: counterfoil_ledger_damaged > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged data that it has not mended"
          description: Run `counterfoil status` to see which goals, and see docs/faults.md.

      - alert: CounterfoilLedgerNotAccepting
        expr: counterfoil_ledger_accepting + counterfoil_ledger_standby == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no events"
          description: Its disk or its bucket is failing, or it is paused or halted after a restore. /readyz says which.

      - alert: CounterfoilNoLeader
        expr: min by (job) (counterfoil_ledger_standby) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every ledger of {{ $labels.job }} is a standby"
          description: The one that leads is not being scraped, or --takeover-after is long.

      # A busy ledger is always a little ahead of its witnesses, so a backlog alone means nothing.
      # This one has never emptied, and never shrunk. If the quorum needs a slowly paced witness, make both windows twice its pace.
      - alert: CounterfoilNoQuorum
        expr: >
          min_over_time(counterfoil_ledger_unwitnessed_heads[5m]) > 0
          and resets(counterfoil_ledger_unwitnessed_heads[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No quorum is cosigning the new events of {{ $labels.instance }}"
          description: Run `counterfoil status` to see which witnesses are missing, and why.

      - alert: CounterfoilWitnessNotCosigning
        expr: counterfoil_ledger_witness_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.witness }} is not cosigning for {{ $labels.instance }}"
          description: Run `counterfoil status` to see why.

      # A witness that is asked seldom is behind on purpose.
      - alert: CounterfoilWitnessLagging
        expr: counterfoil_ledger_witness_lag_heads > 10000 and counterfoil_ledger_witness_pace_seconds < 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.witness }} is {{ $value }} heads behind {{ $labels.instance }}"
          description: It is down, or slower than the ledger. Set the threshold by your load.

      - alert: CounterfoilSlowCommits
        expr: histogram_quantile(0.99, rate(counterfoil_ledger_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in 100 at {{ $labels.instance }} takes over half a second"
          description: Look at its disk.

      - alert: CounterfoilPackingBehind
        expr: counterfoil_ledger_unpacked_seconds > 7200
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has events from over two hours ago that are not packed"
          description: Its journal grows. Its log names a damaged goal or a failing bucket. Set the threshold by --pack-after.

      - alert: CounterfoilEventsRefused
        expr: increase(counterfoil_ledger_events_total{outcome="refused"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused events"
          description: They are not in the record. Their sender was told why.

      - alert: CounterfoilRequestsDenied
        expr: rate(counterfoil_ledger_denied_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps denying requests"
          description: A caller has no good credential, or lacks a role. If it is a writer, its work is not recorded.

  - name: counterfoil-witness
    rules:
      # A witness keeps its alarms, so this goes on firing. Once you have dealt with them, raise the 0 to their number.
      - alert: CounterfoilWitnessAlarm
        expr: counterfoil_witness_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "A log tried to have {{ $labels.instance }} cosign another history"
          description: The witness refused, and has the proof at /H/alarms.

      - alert: CounterfoilWitnessNotAccepting
        expr: counterfoil_witness_accepting == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cosigns nothing"
          description: Its disk or its HSM is failing, or it was restored. /readyz says which.
