# Two replicas that share published resources through NATS, on the ports 7481 and 7482.
#
#   export TIDINGS_TOKEN=$(openssl rand -hex 32) TIDINGS_PUBLISH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.replicas.yaml up --build
x-replica: &replica
  build: { context: .., dockerfile: docker/Dockerfile }
  environment:
    TIDINGS_TOKEN: ${TIDINGS_TOKEN:?set the token for agents}
    TIDINGS_PUBLISH_TOKEN: ${TIDINGS_PUBLISH_TOKEN:?set the token for publishers}
    TIDINGS_NATS: nats://nats:4222
  depends_on:
    nats: { condition: service_healthy }
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  one:
    <<: *replica
    ports: ["127.0.0.1:7481:7480"]
  two:
    <<: *replica
    ports: ["127.0.0.1:7482:7480"]
  nats:
    image: nats:2.9-alpine
    command: [-js, -sd, /data, -m, "8222"]
    volumes: ["nats:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
    restart: unless-stopped

volumes:
  nats:
