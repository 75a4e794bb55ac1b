# A Prometheus that watches one gateway. List each gateway's admin.listen under targets.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: smbdgw
    static_configs:
      - targets: ["127.0.0.1:9445"]
