global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: kerf
    static_configs:
      - targets: ["kerfd:7451"]
        # By this the alerts know a replica that has never answered.
        labels: {app: kerfd}
