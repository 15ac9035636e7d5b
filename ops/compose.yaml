# docs/operation.md says how to run this.
name: shapedex

x-environment: &environment
  SHAPEDEX_DATABASE_URL: postgresql://shapedex@database/shapedex
  # Outside the URL, a password needs no escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to a password for the database}
  SHAPEDEX_LEARNED: ${SHAPEDEX_LEARNED:-on}
  SHAPEDEX_LOG: ${SHAPEDEX_LOG:-json}

x-models: &models
  type: bind
  source: ${MODELS:?set it to the directory of models}
  target: /models
  read_only: true
  bind:
    create_host_path: false

# Docker's default driver never rotates logs.
x-logging: &logging
  driver: local

x-shapedex: &shapedex
  build:
    context: ..
    dockerfile: ops/Dockerfile
  environment: *environment
  depends_on:
    upgrade:
      condition: service_completed_successfully
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

services:
  database:
    image: pgvector/pgvector:0.8.4-pg18-trixie
    command:
      - postgres
      - --shared_buffers=1GB
      - --work_mem=32MB
      - --maintenance_work_mem=1GB
      - --max_connections=200
      - --max_wal_size=2GB
      - --random_page_cost=1.1
    # A parallel HNSW build allocates maintenance_work_mem in shared memory.
    shm_size: 2gb
    environment:
      POSTGRES_USER: shapedex
      POSTGRES_PASSWORD: *password
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C --locale-provider=builtin --builtin-locale=C.UTF-8
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, which is disabled while the image initializes the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shapedex]
      interval: 5s
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 60s
    logging: *logging

  upgrade:
    <<: *shapedex
    command: [db, upgrade]
    depends_on:
      database:
        condition: service_healthy
    restart: "no"
    healthcheck:
      disable: true

  server:
    <<: *shapedex
    environment:
      <<: *environment
      # If empty, they are generated once and stored in the home volume.
      SHAPEDEX_TOKEN: ${SHAPEDEX_TOKEN:-}
      SHAPEDEX_READ_TOKEN: ${SHAPEDEX_READ_TOKEN:-}
    ports: ["${LISTEN:-127.0.0.1:8350}:8350"]
    volumes: [*models, "home:/var/lib/shapedex", "cache:/var/cache/shapedex"]

  worker:
    <<: *shapedex
    command: [worker]
    volumes: [*models, "cache:/var/cache/shapedex"]
    healthcheck:
      test: [CMD, shapedex, sql, SELECT 1]
      interval: 60s
      timeout: 20s

volumes:
  database:
  home:
  cache:
