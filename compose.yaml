# Two instances on one PostgreSQL ledger, with their chunks on a Dask cluster. See docs/how-to/scale-out.md.
x-image: &image
  image: batchwright
  # The service `scheduler` builds the image. The others must not look for its name in a registry.
  pull_policy: never
  restart: unless-stopped

x-instance: &instance
  <<: *image
  command: [serve, account_tiers.py]
  volumes: ["./examples:/jobs:ro"]
  stop_grace_period: 60s
  depends_on:
    postgres: { condition: service_healthy }
    scheduler: { condition: service_started }
  environment:
    BATCHWRIGHT_TOKEN: ${BATCHWRIGHT_TOKEN:?}
    BATCHWRIGHT_LEDGER: postgresql://batch:${POSTGRES_PASSWORD:?}@postgres/batch
    BATCHWRIGHT_DB: postgresql://batch:${POSTGRES_PASSWORD:?}@postgres/batch
    BATCHWRIGHT_CLUSTER: tcp://scheduler:8786
    BATCHWRIGHT_SLOTS: 4

x-dask: &dask
  <<: *image
  entrypoint: [dask]
  healthcheck: { disable: true }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: { POSTGRES_USER: batch, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}" }
    volumes:
      - postgres:/var/lib/postgresql/data
      # PostgreSQL runs this once, when its volume is empty, and before it listens on TCP.
      - ./examples/accounts.sql:/docker-entrypoint-initdb.d/accounts.sql:ro
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, batch], interval: 2s, retries: 30 }
  first:
    <<: *instance
    ports: ["127.0.0.1:8420:8420"]
  second:
    <<: *instance
    ports: ["127.0.0.1:8421:8420"]
  scheduler:
    <<: *dask
    build: .
    pull_policy: build
    command: [scheduler, --host, scheduler, --no-dashboard]
  worker:
    <<: *dask
    command: [worker, "tcp://scheduler:8786", --interface, eth0, --nthreads, "2", --no-dashboard]
    depends_on: [scheduler]
    deploy: { replicas: 2 }

volumes:
  postgres:
