# One image with the three programs. docs/kubernetes.md says how to build and run it.
# Set these arguments to take the base images from a mirror, or to pin them by digest.
ARG BUILD_IMAGE=rust:1.96-bookworm
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
# Its glibc must be at least as new as that of BUILD_IMAGE.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libclang-dev \
    && rm -rf /var/lib/apt/lists/* \
    && rustup target add wasm32-unknown-unknown
# With micromamba on the PATH, the build takes a prebuilt RocksDB and does not compile one.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN make verifier install PREFIX=/opt/counterfoil

FROM ${RUNTIME_IMAGE}
# The ledger checks its bucket, its witnesses and its OIDC issuer against these authorities. restart-ledger.sh runs openssl.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openssl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 counterfoil \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/counterfoil --shell /usr/sbin/nologin counterfoil \
    && install -d -m 700 -o 10001 -g 10001 /var/lib/counterfoil
COPY --from=build /opt/counterfoil /opt/counterfoil
ENV PATH=/opt/counterfoil/bin:$PATH
# A number lets Kubernetes check that the user is not root.
USER 10001:10001
WORKDIR /var/lib/counterfoil
EXPOSE 7420 7421
CMD ["counterfoil", "--help"]
