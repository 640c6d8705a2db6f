# docs/reference/metrics.md says what to do about each.
groups:
  - name: spamfilter-alerts
    rules:
      - alert: SpamfilterDown
        expr: up{job="spamfilter"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."
      - alert: SpamfilterNextHopFailing
        # On a quiet site failures are far apart, so the second part asks whether anything got through.
        expr: instance:spamfilter_relay_errors:rate5m > 0 or (instance:spamfilter_relay_errors:increase30m > 0 unless instance:spamfilter_accepted:increase30m > 0)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} defers mail, since its next hop fails."
      - alert: SpamfilterClamdDown
        # On a quiet site failures are far apart, so the second part asks whether any scan worked.
        expr: sum by (instance) (increase(spamfilter_virus_scans_total{outcome="failed"}[5m])) > 0 or (sum by (instance) (increase(spamfilter_virus_scans_total{outcome="failed"}[30m])) > 0 unless sum by (instance) (increase(spamfilter_virus_scans_total{outcome!="failed"}[30m])) > 0)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} defers mail with attachments, since clamd does not answer, or has no room."
      - alert: SpamfilterMailUnscanned
        expr: instance:spamfilter_unscanned_faults:rate5m > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} passes mail on without a score."
      - alert: SpamfilterSlowScans
        expr: instance:spamfilter_scan_seconds:p99 > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "One scan in a hundred on {{ $labels.instance }} takes over 100 ms."
      - alert: SpamfilterModelNotReady
        expr: spamfilter_model_ready == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} marks spam by its checks alone, since its model is not ready."
      - alert: SpamfilterFeedbackStalled
        expr: spamfilter_feedback_lag_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A feedback source of {{ $labels.instance }} has not finished a pass in 15 minutes."
      - alert: SpamfilterFeedbackUnreadable
        expr: spamfilter_feedback_unreadable > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read a {{ $labels.source }} source."
      - alert: SpamfilterLedgerLagging
        expr: spamfilter_ledger_lag_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The model on {{ $labels.instance }} has been behind its ledger for 15 minutes."
      - alert: SpamfilterFalsePositivesRising
        expr: site:spamfilter_ham_marked:ratio > 0.005 and site:spamfilter_false_positives:window >= 5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Users rescued over 0.5% of their good mail from Junk."
      - alert: SpamfilterSpamShareShifted
        expr: abs(site:spamfilter_spam:ratio1h - site:spamfilter_spam:ratio1d) > 0.3 and site:spamfilter_messages:increase1h > 100
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The last hour's share of spam is over 30 points from the last day's."
      - alert: SpamfilterAccountStopped
        expr: increase(spamfilter_stolen_logins_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has stopped an account that may be stolen."
      - alert: SpamfilterDnsFailing
        expr: instance:spamfilter_dns_failures:ratio15m > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Most DNS lookups of {{ $labels.instance }} fail, so senders are not checked."
      - alert: SpamfilterDnsListUnusable
        expr: sum by (instance) (spamfilter_dns_list_unusable or 0 * up{job="spamfilter"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} leaves out a DNS list that fails its test entries."
      - alert: SpamfilterHistoryLosingRows
        expr: increase(spamfilter_history_rows_total{outcome="lost"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not store some rows of the history."
