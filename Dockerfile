# `cargo xtask image` builds the same image without pulling a base.
ARG BUILDER=rust:1.95
FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --release -p berth --bin berth -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /src/target/release/berth /berth
USER 65532:65532
ENTRYPOINT ["/berth"]
