# The processor alone. The other Compose files extend it.
services:
  taskcost:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      TASKCOST_TOKEN: ${TASKCOST_TOKEN:?set it to the output of openssl rand -hex 32}
      TASKCOST_WRITE_TOKEN: ${TASKCOST_WRITE_TOKEN:-}
      TASKCOST_ESCALATION_USD: ${TASKCOST_ESCALATION_USD:-}
    ports:
      - 127.0.0.1:4417:4417
      - 127.0.0.1:4418:4418
    volumes:
      - ledger:/data

volumes:
  ledger:
