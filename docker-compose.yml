# Dropworks on one host: PostgreSQL, Ray's head and workers, and the API.
# Copy .env.example to .env, fill in its secrets, and run `docker compose up --build --wait`.
name: dropworks

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 90s

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:-}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:-}

x-dropworks: &dropworks
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - storage:/var/lib/dropworks/storage
    - cache:/var/lib/dropworks/cache
    - ${DROPWORKS_DATA:-data}:/var/lib/dropworks/data

# Ray's nodes have neither the database's password nor its network.
x-node: &node
  <<: *dropworks
  environment:
    <<: *s3
    DROPWORKS_RAY_TOKEN: ${DROPWORKS_RAY_TOKEN:?see .env.example}
  networks: [cluster]
  shm_size: 2gb

x-worker: &worker
  <<: *node
  depends_on:
    ray-head: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, curl, -fsS, "http://127.0.0.1:52365/api/healthz"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dropworks
      POSTGRES_DB: dropworks
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see .env.example}
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *health
      # Over TCP, because the server that sets up a new database listens on a socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dropworks]

  ray-head:
    <<: *node
    command: >-
      python -m dropworks_service.cluster.node --host 0.0.0.0 --cpus 0 --gpus 0
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8265}:8265
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8265/api/gcs_healthz"]

  cpu-worker:
    <<: *worker
    command: >-
      python -m dropworks_service.cluster.node --host 0.0.0.0 --join ray-head:6379
      --cpus ${CPU_WORKER_CPUS:-2} --gpus 0
    deploy:
      replicas: ${CPU_WORKERS:-1}

  gpu-worker:
    <<: *worker
    command: >-
      python -m dropworks_service.cluster.node --host 0.0.0.0 --join ray-head:6379
      ${GPU_WORKER_CPUS:+--cpus $GPU_WORKER_CPUS} ${GPU_WORKER_GPUS:+--gpus $GPU_WORKER_GPUS}
    deploy:
      replicas: ${GPU_WORKERS:-0}
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  api:
    <<: *dropworks
    command: dropworks serve --host 0.0.0.0 --port 8470
    environment:
      <<: *s3
      DROPWORKS_ALLOW_PLUGINS: ${DROPWORKS_ALLOW_PLUGINS:-false}
      DROPWORKS_TOKEN: ${DROPWORKS_TOKEN:?see .env.example}
      DROPWORKS_URL: ${DROPWORKS_URL:-http://127.0.0.1:${API_PORT:-8470}}
      DROPWORKS_WORKER_URL: http://api:8470
      DROPWORKS_DATABASE_URL: postgresql://dropworks@postgres:5432/dropworks
      PGPASSWORD: ${POSTGRES_PASSWORD:?see .env.example} # in the URL it would need escaping
      DROPWORKS_STORAGE: ${DROPWORKS_STORAGE:-/var/lib/dropworks/storage}
      DROPWORKS_DATA: /var/lib/dropworks/data
      DROPWORKS_RAY_ADDRESS: http://ray-head:8265
      DROPWORKS_RAY_TOKEN: ${DROPWORKS_RAY_TOKEN:?see .env.example}
      DROPWORKS_RAY_DASHBOARD_URL: http://127.0.0.1:${DASHBOARD_PORT:-8265}
      DROPWORKS_LOG_FORMAT: json
    networks: [cluster, database]
    ports:
      - 127.0.0.1:${API_PORT:-8470}:8470
    depends_on:
      postgres: {condition: service_healthy}
      ray-head: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8470/healthz"]

networks:
  cluster:
  database:
    internal: true

volumes:
  database:
  storage:
  cache:
  data:
