global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  # One job for each ledger, with all of its replicas as targets.
  - job_name: taskcost
    authorization:
      credentials_file: /run/secrets/taskcost_token
    static_configs:
      - targets: ["taskcost:4418"]
