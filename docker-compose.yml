name: sledge

x-sledge: &sledge
  build: .
  init: true
  # Longer than SLEDGE_DRAIN_SECONDS and the shutdown after it.
  stop_grace_period: ${SLEDGE_STOP_GRACE:-15s}
  restart: unless-stopped
  volumes:
    - store:/data
  depends_on:
    redis:
      condition: service_healthy

# A variable with no value is passed on if it is set.
x-environment: &environment
  SLEDGE_REDIS_URL: redis://redis:6379
  SLEDGE_STORE: ${SLEDGE_STORE:-/data}
  SLEDGE_MAX_STORED_SIZE:
  SLEDGE_MAX_JOB_MEMORY:
  SLEDGE_MAX_JOB_SECONDS:
  SLEDGE_MAX_PROGRAM_CHARACTERS:
  SLEDGE_MAX_PROGRAM_TOKENS:
  SLEDGE_MAX_STATEMENT_DEPTH:
  SLEDGE_MAX_EXPRESSION_DEPTH:
  SLEDGE_MAX_VARIABLE_SIZE:
  SLEDGE_MIN_FREE_SPACE:
  SLEDGE_DRAIN_SECONDS:
  SLEDGE_LOG_FORMAT:
  AWS_ENDPOINT_URL:
  AWS_DEFAULT_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:

services:
  # Publishes no port, and saves nothing: all that it holds is rebuilt from the store.
  redis:
    image: redis:8-alpine
    command: ["redis-server", "--save", ""]
    restart: unless-stopped
    tmpfs:
      - /data
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s

  service:
    <<: *sledge
    command: ["serve", "--workers", "0"]
    environment:
      <<: *environment
      # With neither of these two, the first start makes a key and keeps it in the store as api-key.
      SLEDGE_API_KEY:
      SLEDGE_API_KEYS:
      SLEDGE_MAX_BODY_SIZE:
      SLEDGE_MAX_DATASET_SIZE:
      SLEDGE_MAX_QUEUED_JOBS:
      SLEDGE_MAX_JOBS_PER_OWNER:
      SLEDGE_RETENTION_DAYS:
      SLEDGE_CORS_ORIGINS:
      SLEDGE_WEBHOOK_NETWORKS:
    ports:
      - ${SLEDGE_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s

  # For more: docker compose up --scale worker=8
  worker:
    <<: *sledge
    command: ["worker"]
    environment: *environment
    deploy:
      replicas: 2

volumes:
  store:
