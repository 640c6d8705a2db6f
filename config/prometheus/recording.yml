groups:
  - name: spamfilter-recording
    rules:
      - record: instance:spamfilter_messages:rate5m
        expr: sum by (instance) (rate(spamfilter_messages_total[5m]))
      - record: instance:spamfilter_relay_errors:rate5m
        expr: sum by (instance) (rate(spamfilter_relay_errors_total[5m]))
      - record: instance:spamfilter_relay_errors:increase30m
        expr: sum by (instance) (increase(spamfilter_relay_errors_total[30m]))
      - record: instance:spamfilter_accepted:increase30m
        expr: sum by (instance) (increase(spamfilter_messages_total{action=~"accepted|held"}[30m]))
      - record: instance:spamfilter_unscanned_faults:rate5m
        expr: sum by (instance) (rate(spamfilter_unscanned_total{reason!="authenticated"}[5m]))
      - record: instance:spamfilter_scan_seconds:p99
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(spamfilter_scan_seconds_bucket[5m])))
      - record: site:spamfilter_messages:increase1h
        expr: sum(increase(spamfilter_messages_total[1h]))
      - record: site:spamfilter_spam:ratio1h
        expr: sum(rate(spamfilter_messages_total{verdict="spam"}[1h])) / sum(rate(spamfilter_messages_total[1h]))
      - record: site:spamfilter_spam:ratio1d
        expr: sum(rate(spamfilter_messages_total{verdict="spam"}[1d])) / sum(rate(spamfilter_messages_total[1d]))
      # Hosts that share a ledger all report the site's figures, so these take one and not the sum.
      - record: site:spamfilter_false_positives:window
        expr: max(spamfilter_live_messages{outcome="false_positive"})
      - record: site:spamfilter_ham_marked:ratio
        expr: >
          max(spamfilter_live_messages{outcome="false_positive"}) /
          max(sum by (instance) (spamfilter_live_messages{outcome=~"false_positive|true_negative"}))
      - record: instance:spamfilter_dns_failures:ratio15m
        expr: |
          sum by (instance) (increase(spamfilter_dns_queries_total{outcome="failed"}[15m]))
          / clamp_min(sum by (instance) (increase(spamfilter_dns_queries_total{outcome=~"failed|answered"}[15m])), 10)
