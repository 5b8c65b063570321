# One kerfd with Prometheus and Grafana, for this machine only: docker compose up
name: kerf

services:
  kerfd:
    build: ../..
    image: kerf
    command: [--insecure, --rest, "0.0.0.0:7452"]
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped
    stop_grace_period: 45s
    ports: ["127.0.0.1:7450:7450", "127.0.0.1:7452:7452"]
    volumes: ["store:/var/lib/kerf"]

  # As an init container does: docker compose run --rm link MODEL_ID
  # A worker mounts the volume "models", and opens linked/model.onnx in it with stock ONNX Runtime.
  link:
    image: kerf
    profiles: [link]
    depends_on:
      kerfd: {condition: service_healthy}
    entrypoint: [kerf, link, --out, /var/lib/kerf/linked/model.onnx, --model]
    environment:
      KERF_SERVER: kerfd:7450
    healthcheck: {disable: true}
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    volumes: ["models:/var/lib/kerf"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/kerf/files/rules.yml:/etc/prometheus/rules.yml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/kerf.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/kerf.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/kerf.yml:ro
      - ../helm/kerf/files/dashboard.json:/etc/dashboards/kerf.json:ro

volumes:
  store:
  models:
  metrics:
