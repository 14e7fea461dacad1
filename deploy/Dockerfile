# From the repository's root: docker build -f deploy/Dockerfile -t regogate:0.2.0 .

# src/bin/regogate.order fits this compiler best, and build.rs applies it only with the default linker.
# The release's Linux binaries come from this stage too, so it has an older glibc than the images.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --profile dist --path . --root /out

# With `--target webhook`: an image that takes the place of OPA's in an injector that sets no `command`.
FROM gcr.io/distroless/cc-debian13:nonroot AS webhook
COPY --from=build /out/bin/regogate-webhook /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/regogate-webhook"]

# glibc, CA roots and time zones. No shell and no package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/regogate /out/bin/regogate-webhook /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/regogate"]
