global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# A pipeline belongs in one of these jobs. In both, it would count twice.
scrape_configs:
  - job_name: kpipe
    static_configs:
      - targets: ["kafka:8080"] # the demo, which shares Kafka's network
  - job_name: collector
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
