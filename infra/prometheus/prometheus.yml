# Scrapes the Compose stack from its network. The alert rules need these two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: goalguard-gateway
    authorization: {credentials_file: /run/secrets/goalguard-viewer-token}
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8750}
  - job_name: goalguard-worker
    authorization: {credentials_file: /run/secrets/goalguard-viewer-token}
    dns_sd_configs:
      - {names: [worker], type: A, port: 8751}
