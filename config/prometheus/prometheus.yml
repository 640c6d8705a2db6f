global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  # The rules and the dashboard expect this job name. List every host.
  - job_name: spamfilter
    static_configs:
      - targets: ["127.0.0.1:9825"]
