# Run ./make-secrets once, and then `docker compose up -d`. Add `--profile gpu` for a worker on a GPU.
name: understanding

x-airflow-service: &airflow-service
  # Only `setup` builds this image, because parallel builds of one tag fail.
  image: content-understanding:cpu
  pull_policy: never
  user: understanding
  init: true
  restart: unless-stopped
  logging: { driver: local }  # It rotates its files, which the default driver does not.
  security_opt: ["no-new-privileges:true"]
  volumes:
    - workspace:/workspace
    - ./settings.toml:/workspace/settings.toml:ro
    - airflow:/airflow
    - cache:/cache
  environment: &environment
    UNDERSTANDING_STORE_URL: postgresql://understanding:${POSTGRES_PASSWORD:?run ./make-secrets}@postgres/understanding
    UNDERSTANDING_STORAGE_URL: s3://understanding/store
    UNDERSTANDING_REDIS_URL: redis://:${REDIS_PASSWORD:?run ./make-secrets}@redis/0
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: understanding
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run ./make-secrets}
    AWS_DEFAULT_REGION: us-east-1
    HF_ENDPOINT: ${HF_ENDPOINT:-https://huggingface.co}
    HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__MP_START_METHOD: fork
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run ./make-secrets}
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /airflow/passwords.json
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: &airflow-database postgresql+psycopg://understanding:${POSTGRES_PASSWORD}@postgres/airflow
    UNDERSTANDING_AIRFLOW_DATABASE: *airflow-database
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD}@redis/1
    AIRFLOW__CELERY__RESULT_BACKEND: redis://:${REDIS_PASSWORD}@redis/2
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run ./make-secrets}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run ./make-secrets}
  depends_on:
    setup: { condition: service_completed_successfully }

x-worker: &worker
  <<: *airflow-service
  stop_grace_period: 2m
  tmpfs: ["/run/worker:uid=50000"]
  depends_on:
    api-server: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    shm_size: 1g
    environment: { POSTGRES_USER: understanding, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD}" }
    volumes: ["postgres:/var/lib/postgresql/data"]
    configs: [{ source: databases, target: /docker-entrypoint-initdb.d/airflow.sql }]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, understanding], interval: 3s, retries: 40 }

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    environment: { REDISCLI_AUTH: "${REDIS_PASSWORD}" }
    command: [sh, -c, 'exec redis-server --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    volumes: ["redis:/data"]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 3s, retries: 40 }

  # Only the S3 port requires a password, so the other ports bind to the container's loopback interface.
  s3:
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    restart: unless-stopped
    environment: { AWS_ACCESS_KEY_ID: understanding, AWS_SECRET_ACCESS_KEY: "${S3_SECRET}" }
    entrypoint: [weed]
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024
      -master.telemetry=false -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    volumes: ["s3:/data"]
    healthcheck: { test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"], interval: 3s, retries: 40 }

  setup:
    <<: *airflow-service
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    restart: "no"
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run ./make-secrets}
    command:
      - sh
      - -ec
      - |
        test -e /airflow/passwords.json || echo "{\"admin\": \"$$ADMIN_PASSWORD\"}" > /airflow/passwords.json
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('understanding', exist_ok=True)"
        airflow db migrate
        understanding install-dags /airflow/dags
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }

  api-server:
    <<: *airflow-service
    command: airflow api-server
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"]
      interval: 5s
      retries: 60

  dag-processor:
    <<: *airflow-service
    command: airflow dag-processor

  scheduler:
    <<: *airflow-service
    command: airflow scheduler --skip-serve-logs

  triggerer:
    <<: *airflow-service
    command: airflow triggerer --skip-serve-logs

  other-worker:
    <<: *worker
    command: airflow celery worker --skip-serve-logs --pid /run/worker/pid --queues other --concurrency 4

  text-worker:
    <<: *worker
    command: airflow celery worker --skip-serve-logs --pid /run/worker/pid --queues text --concurrency 1

  # It also serves the gpu queue, which has the training tasks, unless CPU_QUEUES says otherwise.
  video-worker:
    <<: *worker
    command: airflow celery worker --skip-serve-logs --pid /run/worker/pid --queues ${CPU_QUEUES:-video,gpu} --concurrency 1

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: content-understanding:gpu
    build: { context: .., dockerfile: docker/Dockerfile, target: gpu }
    command: airflow celery worker --skip-serve-logs --pid /run/worker/pid --queues gpu,video --concurrency 1
    deploy: { resources: { reservations: { devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }] } } }

configs:
  databases: { content: "CREATE DATABASE airflow;" }

volumes: { postgres: {}, redis: {}, s3: {}, workspace: {}, airflow: {}, cache: {} }
