FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --package alse

FROM debian:bookworm-slim
# The roots are for TLS clients, and the zones for forecasts and schedules.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/alse
COPY --from=build /src/target/dist/alse /usr/local/bin/alse
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/alse
ENTRYPOINT ["alse"]
