# The page is at http://localhost:4418, and Jaeger, which keeps traces in memory, at http://localhost:16686.
name: taskcost

services:
  taskcost:
    extends: {file: compose.taskcost.yaml, service: taskcost}
    environment:
      TASKCOST_FORWARD: http://jaeger:4318
      TASKCOST_TRACE_URL: http://localhost:16686/trace/{trace_id}

  jaeger:
    image: jaegertracing/jaeger:2.14.0
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318

volumes:
  ledger:
