FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY proto proto
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package rillway-cli \
    && install -D --strip target/release/rillway /out/rillway

FROM debian:bookworm-slim
# Debian keeps only the newest version of a package, so a pinned one would stop building.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --shell /usr/sbin/nologin rillway \
    && install --directory --owner 10001 --group 10001 /var/lib/rillway /srv/rillway
COPY --from=build /out/rillway /usr/local/bin/rillway
COPY LICENSE /usr/share/doc/rillway/LICENSE

USER 10001:10001
# SQL may read and write the files under the working directory.
WORKDIR /srv/rillway
# On this address the server starts only with a token and TLS, or with RILLWAY_INSECURE=true.
ENV RILLWAY_DATA_DIR=/var/lib/rillway/data RILLWAY_LISTEN=0.0.0.0:7455
VOLUME /var/lib/rillway
EXPOSE 7455
# A certificate need not name the loopback address, and the probe sends nothing secret.
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["sh", "-c", "curl --fail --silent --insecure \"http${RILLWAY_TLS_CERT:+s}://127.0.0.1:${RILLWAY_LISTEN##*:}/readyz\""]
ENTRYPOINT ["rillway"]
CMD ["serve"]
