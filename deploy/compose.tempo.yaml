# The page is at http://localhost:4418, and Grafana at http://localhost:3000 (admin, with the token as the password).
name: taskcost

services:
  taskcost:
    extends: {file: compose.taskcost.yaml, service: taskcost}
    environment:
      TASKCOST_FORWARD: http://tempo:4318
      TASKCOST_TRACE_URL: http://localhost:3000/d/taskcost?var-trace={trace_id}&viewPanel=100

  tempo:
    image: grafana/tempo:2.6.1
    command: [-config.file=/etc/tempo.yaml]
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./tempo/tempo.yaml:/etc/tempo.yaml:ro
      - traces:/var/tempo

  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [taskcost_token]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:11.3.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${TASKCOST_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/taskcost/dashboard.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/taskcost.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/taskcost.yaml:ro
      - ./grafana/dashboard.json:/var/lib/taskcost/dashboard.json:ro

secrets:
  taskcost_token:
    environment: TASKCOST_TOKEN

volumes:
  ledger:
  traces:
  metrics:
