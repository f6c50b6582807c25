# `overhand up` runs this file from any folder. In a clone, so does `docker compose up -d`.
# docs/compose.md explains the variables.

x-daemon: &daemon
  image: ${COMPOSE_PROJECT_NAME:-overhand}-daemon
  pull_policy: never  # The master's service builds it for both.
  environment:
    - OVERHAND_CPUS=${OVERHAND_WORKER_CPUS:-1}  # A worker has a slot for each.
    # These are passed on if they are set, for s3:// paths.
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_REGION
    - AWS_DEFAULT_REGION
    - AWS_ENDPOINT_URL
    - AWS_ENDPOINT_URL_S3
    - AWS_EC2_METADATA_DISABLED
    - AWS_MAX_ATTEMPTS
    - AWS_RETRY_MODE
    - AWS_REQUEST_CHECKSUM_CALCULATION
    - AWS_RESPONSE_CHECKSUM_VALIDATION
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

# Read-only: output goes back through the client, so that it belongs to the user.
# Without --data, `overhand up` leaves out the lines that refer to this.
x-data: &data
  type: bind
  source: ${OVERHAND_DATA:-./data}
  target: /data
  read_only: true
  bind: {propagation: rprivate}  # The default. To say it lets the path have a colon.

services:
  master:
    <<: *daemon
    build:
      context: .
      args:
        PYTHON_VERSION: ${OVERHAND_PYTHON:-3.13}
        BASE_IMAGE:  # These two come from the environment, if it has them.
        BUILD_IMAGE:
        PROJECT: ${COMPOSE_PROJECT_NAME:-overhand}
        DIGEST: ${OVERHAND_DIGEST:-}
    command: >-
      overhand-master --state /state --listen 0.0.0.0:7737 --advertise master
      --store /cluster/store --announce /cluster/cluster.json --share /data
      --dashboard 0.0.0.0:7738 --cache '${OVERHAND_CACHE:-10GB}' --keep '${OVERHAND_KEEP:-10GB}'
      --health-file /tmp/healthy
    labels:
      overhand.role: master
      overhand.settings: ${OVERHAND_SETTINGS:-}  # what `overhand up` remembers
    ports:
      - "127.0.0.1::7737"  # on any free port, which clients learn from the engine
      - "127.0.0.1:${OVERHAND_DASHBOARD_PORT:-}:7738"
    volumes:
      - state:/state
      - cluster:/cluster
      - *data

  worker:
    <<: *daemon
    command: >-
      overhand-worker --cluster /cluster/cluster.json --scratch /scratch
      --grace 50 --health-file /tmp/healthy
    labels:
      overhand.role: worker
    # No limit unless one is asked for: an engine without the CPU controller refuses any.
    cpus: ${OVERHAND_WORKER_CPUS:-0}
    mem_limit: ${OVERHAND_WORKER_MEMORY:-2g}
    stop_grace_period: 60s
    deploy:
      replicas: 2
    volumes:
      - cluster:/cluster
      - *data
      - scratch:/scratch  # A container's own layer is slow. Each worker takes a folder here.

volumes:
  state:
  cluster:
  scratch:
