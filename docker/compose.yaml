# Serves the folder WORKSPACE to agents that have the token.
#
#   openssl rand -hex 32 >~/tidings-token
#   TOKEN_FILE=~/tidings-token WORKSPACE=$PWD docker compose -f docker/compose.yaml up --build
services:
  tidings:
    build: { context: .., dockerfile: docker/Dockerfile }
    image: tidings
    ports: ["127.0.0.1:7480:7480"]
    volumes: ["${WORKSPACE:?set WORKSPACE to the folder to serve}:/workspace:ro"]
    environment:
      TIDINGS_TOKEN_FILE: /run/secrets/token
    # The file keeps its owner and mode, and the container's user, 65532, must be able to read it.
    secrets: [token]
    healthcheck:
      test: [CMD, tidings, health]
      interval: 10s
      timeout: 3s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

secrets:
  token:
    file: ${TOKEN_FILE:?set TOKEN_FILE to a file that holds the token, outside WORKSPACE}
