# See docs/deployment.md. The steps are in deploy/container, where the tests run them too.

FROM mambaorg/micromamba:2 AS build
# This stage is not shipped, and any version of these two will do.
# hadolint ignore=DL3002
USER 0
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates make \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/cache \
    CACHE=/cache/kerf MAMBA_ROOT_PREFIX=/cache/mamba deploy/container/stage /staged

FROM debian:bookworm-slim
COPY --from=build /staged/system /
COPY --from=build --chown=65532:65532 /staged/volume /var/lib/kerf
ENV PATH=/opt/kerf/bin:/usr/bin:/bin XDG_DATA_HOME=/var/lib/kerf
USER 65532:65532
VOLUME ["/var/lib/kerf"]
EXPOSE 7450 7451
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["/opt/kerf/libexec/healthcheck"]
# Add --tls-cert and --tls-key, or --insecure.
ENTRYPOINT ["kerfd", "--listen", "0.0.0.0:7450", "--http", "0.0.0.0:7451"]
