# DOMAIN=unbraid.example.org POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up -d
# The administrator's token: docker compose -f deploy/compose.yaml exec api cat /data/admin.token
name: unbraid

x-unbraid: &unbraid
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  init: true
  volumes: ["store:/store", "certificates:/certificates:ro"]
  networks: [inside]
  depends_on:
    certificates: { condition: service_completed_successfully }

services:
  certificates:
    build: { context: .., dockerfile: deploy/Dockerfile }
    entrypoint: [sh, -c, "test -e /certificates/cluster.key || unbraid certificates /certificates"]
    volumes: ["certificates:/certificates"]
    network_mode: none

  scheduler:
    <<: *unbraid
    command: [scheduler, --host, 0.0.0.0, --certificates, /certificates]

  worker:
    <<: *unbraid
    command: [worker, "tls://scheduler:8786", --workers, "1", --certificates, /certificates]
    mem_limit: ${WORKER_MEMORY:-8g}
    scale: ${WORKERS:-2}

  api:
    <<: *unbraid
    command: [serve, --host, 0.0.0.0, --scheduler, "tls://scheduler:8786", --certificates, /certificates]
    environment:
      UNBRAID_STORE: /store
      UNBRAID_DATABASE: postgresql+psycopg://unbraid@postgres/unbraid
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set a password for the database}
    volumes: ["data:/data", "store:/store", "certificates:/certificates:ro"]
    depends_on:
      certificates: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz')"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: unbraid
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, unbraid]
      interval: 5s

  proxy:
    image: caddy:2
    restart: unless-stopped
    environment:
      DOMAIN: ${DOMAIN:?Set the name under which users reach the server}
    ports: ["80:80", "443:443"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "proxy:/data"]
    networks: [inside, outside]

networks:
  inside: { internal: true }
  outside:

volumes: { certificates: {}, data: {}, postgres: {}, proxy: {}, store: {} }
