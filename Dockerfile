#   docker build -t forebay .
#   docker run -p 127.0.0.1:6379:6379 -v forebay:/data -e FOREBAY_REQUIREPASS=secret forebay
#
# Docker's default seccomp profile blocks io_uring, so forebay reads through its thread pool, with
# the same guarantees. For io_uring, run with `--security-opt seccomp=FILE`, where FILE is the default
# profile with io_uring_setup, io_uring_enter and io_uring_register allowed, and with
# `--ulimit memlock=67108864`. The host's sysctl kernel.io_uring_disabled must be 0.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p forebay -p forebay-tool

FROM debian:bookworm-slim
RUN groupadd --gid 10001 forebay \
    && useradd --uid 10001 --gid forebay --no-create-home --home-dir /data forebay \
    && install -d -o forebay -g forebay -m 0700 /data
COPY --from=build /source/target/release/forebay /source/target/release/forebay-tool /usr/local/bin/

# Protected mode still refuses clients outside the container until there is a password.
ENV FOREBAY_DIR=/data FOREBAY_BIND="* -::*"
USER 10001:10001
VOLUME /data
EXPOSE 6379
ENTRYPOINT ["forebay"]
