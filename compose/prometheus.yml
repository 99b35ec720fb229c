global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: allotment
    # A service's name resolves to each of its replicas.
    dns_sd_configs:
      - {names: [dispatcher, node], type: A, port: 9808, refresh_interval: 10s}
