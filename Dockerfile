FROM python:3.14-slim

# Redis is for running this image alone. Under Compose, SLEDGE_REDIS_URL names a shared one.
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 sledge \
    && install -d -o sledge -m 700 /data /var/cache/sledge

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[s3]' && rm -rf /src

USER 10001
ENV SLEDGE_STORE=/data SLEDGE_HOST=0.0.0.0 NUMBA_CACHE_DIR=/var/cache/sledge

# Compiles the samplers for the building machine's CPU. On another CPU, a worker compiles them again as it
# starts, which is why the cache stays writable.
RUN python -m sledge_worker.preload

VOLUME /data
EXPOSE 8000
ENTRYPOINT ["sledge"]
CMD ["serve"]
