# Three replicas that share resources and apps through NATS, behind nginx on port 7480.
#
#   export TIDINGS_TOKEN=$(openssl rand -hex 32) TIDINGS_PUBLISH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.replicas.yaml up --build
name: tidings-replicas

x-replica: &replica
  build: { context: .., dockerfile: docker/Dockerfile }
  environment:
    TIDINGS_TOKEN: ${TIDINGS_TOKEN:?set the token for agents}
    TIDINGS_PUBLISH_TOKEN: ${TIDINGS_PUBLISH_TOKEN:?set the token for publishers}
    TIDINGS_NATS: nats://nats:4222
  depends_on:
    nats: { condition: service_healthy }
  ulimits: { nofile: 65536 }
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  tidings-1: *replica
  tidings-2: *replica
  tidings-3: *replica
  nginx:
    image: nginx:1.31-alpine
    ports: ["127.0.0.1:7480:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    ulimits: { nofile: 65536 }
    depends_on: [tidings-1, tidings-2, tidings-3]
    restart: unless-stopped
  nats:
    image: nats:2.15-alpine
    command: [-js, -sd, /data, -m, "8222"]
    volumes: ["nats:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
    restart: unless-stopped

volumes:
  nats:
