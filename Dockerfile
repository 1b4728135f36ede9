# docker build -t narrowcast .                                the server and the CLI
# docker build -t narrowcast-loadtest --target loadtest .     ghz, for deploy/ghz/job.yaml
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS source
# Debian drops old versions, so a pin here would break the build. The toolchain has its own pins.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .

FROM source AS build
# Empty for every supported GPU. "90" builds for an H100 alone, and much sooner.
ARG CUDAARCHS=""
# The caches hold only what checks its own inputs: ./dev installs the toolchain again when its list
# changes, and ccache goes by the sources and flags. Everything is linked and packaged anew.
RUN --mount=type=cache,id=narrowcast-toolchain,target=/src/.toolchain,sharing=locked \
    --mount=type=cache,id=narrowcast-ccache,target=/root/.cache/ccache \
    ./dev package \
    && mkdir /opt/narrowcast \
    && tar -xzf dist/narrowcast-*.tar.gz -C /opt/narrowcast --strip-components=1

FROM source AS ghz
RUN --mount=type=cache,id=narrowcast-ghz,target=/src/.toolchain,sharing=locked \
    ["bash", "-euo", "pipefail", "-c", "source scripts/toolchain.sh; PATH=$tools/bin:$PATH; install_ghz; cp .toolchain/bin/ghz /"]

FROM ${BASE} AS loadtest
COPY --from=ghz /ghz /usr/local/bin/
COPY deploy/ghz /opt/loadtest
USER 65532:65532
ENTRYPOINT ["/opt/loadtest/run.sh"]

FROM ${BASE}
COPY --from=build /opt/narrowcast /opt/narrowcast
# The CUDA runtime is linked in. The nvidia runtime adds the driver, and NVML for "utility".
ENV PATH=/opt/narrowcast/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["narrowcast-server"]
CMD ["--listen=0.0.0.0:50051", "--metrics_listen=0.0.0.0:9464"]
