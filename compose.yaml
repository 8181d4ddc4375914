# A secured pool on one machine: three NATS servers, two workers, three hosts and Jaeger.
# docs/compose.md is its manual.
#
#   docker compose up --wait
#   docker compose run --rm billet run -- echo hello
name: billet

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 2s
  timeout: 2s
  start_period: 1m

x-nats: &nats
  <<: *confined
  image: nats:2.15.3-alpine
  # The paths in the generated configuration are relative.
  working_dir: /var/lib/nats
  command: [nats-server, --config, nats.conf]
  environment:
    # Monitoring has no authentication, so it stays inside the container.
    MONITOR: 127.0.0.1:8222
  user: "10001:10001"
  read_only: true
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    <<: *checks
    # Docker may give containers a proxy, which "-Y off" ignores.
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8222/healthz"]

x-daemon: &daemon
  <<: *confined
  build: .
  init: true
  restart: unless-stopped
  environment:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    OTEL_BSP_SCHEDULE_DELAY: "1000"
  healthcheck:
    <<: *checks
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:4280/readyz"]

x-worker: &worker
  <<: *daemon
  # Credentials name their holder and the servers.
  command: [scheduler, --creds=/etc/billet/worker.creds, "--http=0.0.0.0:4280", --http-token-file=/etc/billet/token]
  read_only: true
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}
    jaeger: {condition: service_started}

x-agent: &agent
  <<: *daemon
  # The agent is root so that its tasks can be another user, who cannot read its credentials.
  user: "0:0"
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
  # The agents share a machine, so each offers a fixed part of it. A container may not
  # make cgroups, so the memory limit is on all its tasks together. Nor may it make the
  # namespaces that keep owners apart.
  entrypoint:
    - runtime-agent
    - --creds=/var/lib/billet/host.creds
    - --data-dir=/var/lib/billet/agent
    - --task-user=nobody
    - --capacity=cpu=2,memory=2Gi
    - --no-cgroups
    - --trusted-users
    - --http=127.0.0.1:4280
  mem_limit: 2g
  depends_on:
    worker-1: {condition: service_healthy}
    worker-2: {condition: service_healthy}

services:
  # Fills every other service's volume with that service's secrets, and exits.
  setup:
    <<: *confined
    build: .
    command: [sh, /usr/local/share/billet/setup.sh, /volumes, "nats-1:4222,nats-2:4222,nats-3:4222"]
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    volumes:
      - authority:/volumes/authority
      - admin:/volumes/admin
      - nats-1:/volumes/nats-1
      - nats-2:/volumes/nats-2
      - nats-3:/volumes/nats-3
      - worker-1:/volumes/worker-1
      - worker-2:/volumes/worker-2
      - agent-a:/volumes/agent-a
      - agent-b:/volumes/agent-b
      - agent-c:/volumes/agent-c
      - jaeger:/volumes/jaeger

  nats-1:
    <<: *nats
    volumes: ["nats-1:/var/lib/nats"]
    ports: ["127.0.0.1:4222:4222"]

  nats-2:
    <<: *nats
    volumes: ["nats-2:/var/lib/nats"]
    ports: ["127.0.0.1:4223:4222"]

  nats-3:
    <<: *nats
    volumes: ["nats-3:/var/lib/nats"]
    ports: ["127.0.0.1:4224:4222"]

  worker-1:
    <<: *worker
    hostname: worker-1
    volumes: ["worker-1:/etc/billet:ro"]
    ports: ["127.0.0.1:4280:4280"]

  worker-2:
    <<: *worker
    hostname: worker-2
    volumes: ["worker-2:/etc/billet:ro"]
    ports: ["127.0.0.1:4281:4280"]

  agent-a:
    <<: *agent
    hostname: agent-a
    command: [--zone=a]
    volumes: ["agent-a:/var/lib/billet"]

  agent-b:
    <<: *agent
    hostname: agent-b
    command: [--zone=b]
    volumes: ["agent-b:/var/lib/billet"]

  agent-c:
    <<: *agent
    hostname: agent-c
    command: [--zone=c]
    volumes: ["agent-c:/var/lib/billet"]

  jaeger:
    <<: *confined
    # The image asks for the dashboard's token on port 16686. Tasks and local users reach a
    # container's unpublished ports too, so all others but the OTLP receiver are on loopback.
    build: {context: ., target: jaeger}
    command:
      - --set=extensions.jaeger_query.grpc.endpoint=127.0.0.1:16685
      - --set=receivers.otlp.protocols.http.endpoint=0.0.0.0:4318
    environment:
      JAEGER_LISTEN_HOST: 127.0.0.1
    user: "10001:10001"
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}
    volumes: ["jaeger:/etc/billet:ro"]
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:13133/status"]

  # The command line, as the administrator. Its profile keeps it out of "up".
  billet:
    <<: *confined
    build: .
    profiles: [cli]
    entrypoint: [billet]
    command: [--help]
    environment:
      NATS_CREDS: /etc/billet/admin.creds
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    read_only: true
    volumes: ["admin:/etc/billet:ro"]

volumes:
  authority:
  admin:
  nats-1:
  nats-2:
  nats-3:
  worker-1:
  worker-2:
  agent-a:
  agent-b:
  agent-c:
  jaeger:
