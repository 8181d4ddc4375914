# A pool on one machine: NATS, a worker, and two hosts in different zones.
#
#   docker compose up --build --detach
#   docker compose exec worker billet run -- echo hello
#
# A billet program outside the containers reaches it at the default address.
name: billet

x-billet: &billet
  build: .
  # Reaps the processes that tasks leave behind.
  init: true
  restart: unless-stopped
  environment:
    NATS_URL: nats://nats:4222
  depends_on:
    nats:
      condition: service_healthy

services:
  nats:
    image: nats:2.12-alpine
    command: [nats-server, --config, /etc/nats/billet.conf]
    restart: unless-stopped
    ports:
      # Loopback only: whoever can reach NATS can run commands on the hosts.
      - 127.0.0.1:4222:4222
    volumes:
      - ./deploy/nats.conf:/etc/nats/billet.conf:ro
      - nats:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 30

  # A worker keeps nothing of its own. For a standby, add --scale worker=2.
  worker:
    <<: *billet
    command: [scheduler]

  # The two agents share this machine, so each offers a fixed part rather than all
  # that it detects. An agent's tasks end with its container.
  agent-a:
    <<: *billet
    command: [runtime-agent, --id=agent-a, --zone=a, "--capacity=cpu=2,memory=2Gi", --data-dir=/var/lib/billet]
    volumes:
      - agent-a:/var/lib/billet

  agent-b:
    <<: *billet
    command: [runtime-agent, --id=agent-b, --zone=b, "--capacity=cpu=2,memory=2Gi", --data-dir=/var/lib/billet]
    volumes:
      - agent-b:/var/lib/billet

volumes:
  nats:
  agent-a:
  agent-b:
