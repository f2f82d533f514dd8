# From the repository's root: docker build -f deploy/Dockerfile -t taskcost:0.1.0 .
FROM python:3.14-slim AS build
RUN python -m venv /opt/taskcost
WORKDIR /source
COPY pyproject.toml README.md ./
COPY semconv semconv
COPY instrumentation instrumentation
COPY processor processor
COPY demo demo
RUN /opt/taskcost/bin/pip install --no-cache-dir '.[postgres]'

FROM python:3.14-slim
RUN useradd --uid 10001 --create-home --home-dir /data taskcost
COPY --from=build /opt/taskcost /opt/taskcost
USER 10001
WORKDIR /data
VOLUME /data
# These addresses are not loopback, so the processor will not start without TASKCOST_TOKEN.
ENV PATH=/opt/taskcost/bin:$PATH TASKCOST_HTTP=0.0.0.0:4418 TASKCOST_GRPC=0.0.0.0:4417
EXPOSE 4417 4418
# A certificate would not be for 127.0.0.1, and this request carries no secret.
HEALTHCHECK CMD ["python", "-c", "import os, ssl, urllib.request; s = 's' * bool(os.getenv('TASKCOST_TLS_CERT')); urllib.request.urlopen(f'http{s}://127.0.0.1:4418/healthz', context=ssl._create_unverified_context())"]
ENTRYPOINT ["taskcost"]
CMD ["serve"]
