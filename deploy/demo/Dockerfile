# Built from the repository's root.
FROM python:3.15-slim
COPY . /kpipe
RUN pip install --no-cache-dir "/kpipe[otel]"
USER 65534
WORKDIR /kpipe/deploy/demo
ENTRYPOINT ["kpipe", "run", "shop.py:pipeline", "--log-format", "json"]
CMD ["--health-port", "8080", "--health-host", "0.0.0.0"]
