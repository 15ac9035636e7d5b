# In the clone's root: docker build --file ops/Dockerfile --tag shapedex .
FROM python:3.14-slim AS build
COPY . /source
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/shapedex \
    && /opt/shapedex/bin/pip install --constraint /source/ops/constraints.txt /source

FROM python:3.14-slim
# For 7z and RAR archives.
RUN apt-get update && apt-get install --yes --no-install-recommends libarchive13t64 && rm -rf /var/lib/apt/lists/*
# New volumes inherit their owner from these directories.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/shapedex --shell /usr/sbin/nologin shapedex \
    && install -d -o shapedex -g shapedex -m 700 /var/lib/shapedex /var/cache/shapedex
COPY --from=build /opt/shapedex /opt/shapedex
ENV PATH=/opt/shapedex/bin:$PATH \
    SHAPEDEX_HOME=/var/lib/shapedex \
    SHAPEDEX_STOP_DATABASE=on \
    XDG_CACHE_HOME=/var/cache/shapedex
USER 10001:10001
VOLUME ["/var/lib/shapedex", "/var/cache/shapedex"]
EXPOSE 8350
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8350, timeout=8); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["shapedex"]
CMD ["serve", "/models", "--host", "0.0.0.0"]
