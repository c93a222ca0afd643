# Icebin's parts on PostgreSQL, Redis and S3. The variables are explained in docs/operations.md.
name: icebin

x-icebin: &icebin
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Without a name, so that each replica has a home of its own.
  volumes: [/var/lib/icebin]

x-once: &once
  <<: *icebin
  restart: "no"
  healthcheck: {disable: true}

x-checked: &checked
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 60s

x-settings: &settings
  ICEBIN_HOME: /var/lib/icebin
  ICEBIN_LOG__FORMAT: json
  ICEBIN_DATABASE_URL: postgresql://icebin:${POSTGRES_PASSWORD:?}@postgres:5432/icebin
  ICEBIN_BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0
  ICEBIN_EVENTS__DATABASE_URL: ${ICEBIN_EVENTS__DATABASE_URL:-}
  ICEBIN_EVENTS__RETAIN: ${ICEBIN_EVENTS__RETAIN:-}
  ICEBIN_START_PAUSED: ${ICEBIN_START_PAUSED:-false}
  ICEBIN_UPSTREAM: ${ICEBIN_UPSTREAM:-http://catalog:8182}
  ICEBIN_UPSTREAM__CREDENTIAL: ${ICEBIN_UPSTREAM__CREDENTIAL:-}
  ICEBIN_UPSTREAM__TOKEN: ${ICEBIN_UPSTREAM__TOKEN:-}
  ICEBIN_UPSTREAM__WAREHOUSES: ${ICEBIN_UPSTREAM__WAREHOUSES:-}
  ICEBIN_STORAGE__ROOTS: ${ICEBIN_STORAGE__ROOTS:-s3://lake/warehouse}
  # Set but empty, it means Amazon's S3.
  ICEBIN_STORAGE__S3__ENDPOINT: ${ICEBIN_STORAGE__S3__ENDPOINT-http://s3:9000}
  ICEBIN_STORAGE__S3__REGION: ${ICEBIN_STORAGE__S3__REGION:-us-east-1}
  ICEBIN_STORAGE__S3__ACCESS_KEY_ID: ${ICEBIN_STORAGE__S3__ACCESS_KEY_ID:-${S3_ACCESS_KEY:?}}
  ICEBIN_STORAGE__S3__SECRET_ACCESS_KEY: ${ICEBIN_STORAGE__S3__SECRET_ACCESS_KEY:-${S3_SECRET_KEY:?}}

x-after-setup: &after-setup
  migrate: {condition: service_completed_successfully}
  redis: {condition: service_healthy}
  catalog: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: icebin
      POSTGRES_DB: icebin
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checked
      # Over TCP, since the server that only sets the database up listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, icebin]

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing in it is worth keeping: the sweep sends again whatever is lost.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  s3:
    # Docker Hub no longer serves MinIO.
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: ${S3_ACCESS_KEY:?}
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["lake:/data"]
    healthcheck:
      <<: *checked
      test: [CMD, mc, ready, local]

  bucket:
    <<: *once
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3", endpoint_url="http://s3:9000", region_name="us-east-1")
        if not any(bucket["Name"] == "lake" for bucket in s3.list_buckets()["Buckets"]):
            s3.create_bucket(Bucket="lake")
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}
    depends_on:
      s3: {condition: service_healthy}

  # The upstream unless ICEBIN_UPSTREAM names another. Its port is not published: a drop sent there is final.
  catalog:
    <<: *icebin
    command: [icebin, catalog, --host, 0.0.0.0, --port, "8182"]
    environment:
      ICEBIN_HOME: /var/lib/icebin
      ICEBIN_LOG__FORMAT: json
      ICEBIN_EMBEDDED__WAREHOUSE: s3://lake/warehouse
      ICEBIN_EMBEDDED__CLIENT_S3_ENDPOINT: http://127.0.0.1:9000
      ICEBIN_STORAGE__S3__ENDPOINT: http://s3:9000
      ICEBIN_STORAGE__S3__REGION: us-east-1
      ICEBIN_STORAGE__S3__ACCESS_KEY_ID: ${S3_ACCESS_KEY:?}
      ICEBIN_STORAGE__S3__SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}
    volumes: ["catalog:/var/lib/icebin"]
    # As long as the gateway, whose requests it may be answering.
    stop_grace_period: 45s
    depends_on:
      bucket: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8182/v1/config')"]

  migrate:
    <<: *once
    command: [icebin, db, upgrade, --output, json]
    environment: *settings
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    <<: *icebin
    command: [icebin, serve, --gateway-only, --host, 0.0.0.0, --port, "8181", --processes, "2"]
    environment:
      <<: *settings
      ICEBIN_TOKEN: ${ICEBIN_TOKEN:?}
    ports: ["127.0.0.1:8181:8181"]
    # Requests drain for upstream.timeout, 30 s, and then the events are flushed.
    stop_grace_period: 45s
    depends_on: *after-setup
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8181/readyz')"]

  worker:
    <<: *icebin
    command: [icebin, worker]
    environment:
      <<: *settings
      ICEBIN_EVENTS__WEBHOOKS: ${ICEBIN_EVENTS__WEBHOOKS:-}
    # Time to finish a batch of deletes and hand the job back.
    stop_grace_period: 90s
    depends_on: *after-setup
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, find /var/lib/icebin/worker.alive -mmin -1 | grep -q .]

  beat:
    <<: *icebin
    command: [icebin, beat]
    environment: *settings
    depends_on: *after-setup
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, find /var/lib/icebin/beat.alive -mmin -1 | grep -q .]

volumes:
  ledger:
  lake:
  catalog:
