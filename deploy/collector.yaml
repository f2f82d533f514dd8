# For otelcol-contrib 0.144 or later; before that the exporters are named otlp and otlphttp.
# Two pipelines share one receiver, so taskcost gets every span and the trace backend gets a sample.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_HOST:-localhost}:4317
      http:
        endpoint: ${env:OTLP_HOST:-localhost}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  probabilistic_sampler:
    sampling_percentage: ${env:SAMPLING_PERCENTAGE:-10}
  batch: {}

exporters:
  otlp_http/taskcost:
    endpoint: ${env:TASKCOST_ENDPOINT:-http://localhost:4418}
    headers:
      Authorization: Bearer ${env:TASKCOST_WRITE_TOKEN}
    # By default the Collector queues in memory and gives up after five minutes, which would lose spend.
    retry_on_failure:
      max_elapsed_time: 0s
    sending_queue:
      storage: file_storage
      queue_size: 100000
  otlp_http/backend:
    endpoint: ${env:TRACE_BACKEND}

extensions:
  file_storage:
    directory: ${env:QUEUE_FOLDER:-/var/lib/otelcol/queue}
    create_directory: true

service:
  extensions: [file_storage]
  pipelines:
    # No sampler, and no batch processor, which would acknowledge spans while they are only in memory.
    traces/cost:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/taskcost]
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter, probabilistic_sampler, batch]
      exporters: [otlp_http/backend]
