# A sidecar for the folder WORKSPACE. Each agent gets a token for its own part.
#
#   openssl rand -hex 32 >~/tidings-key
#   KEY_FILE=~/tidings-key WORKSPACE=$PWD docker compose -f docker/compose.yaml up --build
#   tidings token --signing-key-file ~/tidings-key --sub agent-7 --ttl 1h --read /workspace/src
name: tidings

services:
  tidings:
    build: { context: .., dockerfile: docker/Dockerfile }
    image: tidings
    ports: ["127.0.0.1:7480:7480"]
    # To let tokens write, drop ":ro" and set TIDINGS_WRITABLE.
    volumes: ["${WORKSPACE:?set WORKSPACE to the folder to serve}:/workspace:ro", "data:/data"]
    environment:
      TIDINGS_SIGNING_KEY_FILE: /run/secrets/key
      TIDINGS_DATA: /data
    # The file keeps its owner and mode, and the container's user, 65532, must be able to read it.
    secrets: [key]
    healthcheck:
      test: [CMD, tidings, health]
      interval: 10s
      timeout: 3s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  data:

secrets:
  key:
    file: ${KEY_FILE:?set KEY_FILE to a file that holds the signing key, outside WORKSPACE}
