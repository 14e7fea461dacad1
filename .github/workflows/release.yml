# The jobs that compile can publish nothing, and the jobs that publish compile nothing. See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - id: names
        run: .ci/release/names "$GITHUB_REF_NAME" "$GITHUB_REPOSITORY" >>"$GITHUB_OUTPUT"

  checks:
    needs: names
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  linux:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Build both images
        run: |
          build() {
              docker build --file deploy/Dockerfile --provenance=false \
                  --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
                  --label "org.opencontainers.image.revision=$GITHUB_SHA" \
                  --label "org.opencontainers.image.version=$VERSION" \
                  "$@" .
          }
          build --target build --tag compiled
          build --tag "$IMAGE:$VERSION-$ARCH"
          build --target webhook --tag "$IMAGE-webhook:$VERSION-$ARCH"
          docker run --rm "$IMAGE:$VERSION-$ARCH" --version
          docker run --rm "$IMAGE-webhook:$VERSION-$ARCH" --version
          docker save --output "$RUNNER_TEMP/images-$ARCH.tar" "$IMAGE:$VERSION-$ARCH" "$IMAGE-webhook:$VERSION-$ARCH"
      - name: Pack the binaries of the same build
        run: |
          docker cp "$(docker create compiled):/out/bin" "$RUNNER_TEMP/bin"
          .ci/try-commands "$RUNNER_TEMP/bin"
          .ci/release/archive "assets/regogate-$VERSION-linux-$ARCH.tar.gz" "$RUNNER_TEMP"/bin/*
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: images-${{ matrix.arch }}
          path: ${{ runner.temp }}/images-${{ matrix.arch }}.tar
          if-no-files-found: error
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: binaries-linux-${{ matrix.arch }}
          path: assets
          if-no-files-found: error

  macos:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: macos-15-intel}
          - {arch: arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
      RUSTUP_TOOLCHAIN: 1.95.0
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --profile dist --bin regogate --bin kubectl-regogate
      - run: .ci/try-commands target/dist
      - run: .ci/release/archive "assets/regogate-$VERSION-darwin-$ARCH.tar.gz" target/dist/{regogate,kubectl-regogate}
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: binaries-darwin-${{ matrix.arch }}
          path: assets
          if-no-files-found: error

  assets:
    needs: [names, linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: binaries-*
          merge-multiple: true
          path: assets
      - run: .ci/install-tools kubernetes-helm syft
      - run: .ci/release/chart "$IMAGE" assets
      - run: .ci/release/sbom "$VERSION" assets
      - run: sha256sum regogate-* >SHA256SUMS
        working-directory: assets
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: assets
          path: assets
          if-no-files-found: error

  registry:
    needs: [names, checks, assets]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: images-*
          merge-multiple: true
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: assets
          path: assets
      - run: .ci/install-tools cosign kubernetes-helm oras
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the images and the chart
        run: |
          docker load --input images-amd64.tar
          docker load --input images-arm64.tar
          for image in "$IMAGE" "$IMAGE-webhook"; do
              docker push "$image:$VERSION-amd64"
              docker push "$image:$VERSION-arm64"
              docker buildx imagetools create --tag "$image:$VERSION" "$image:$VERSION-amd64" "$image:$VERSION-arm64"
          done
          helm push "assets/regogate-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Sign them
        run: |
          for name in "$IMAGE" "$IMAGE-webhook" "$IMAGE/charts/regogate"; do
              digest=$(oras resolve "$name:$VERSION")
              cosign sign --yes --recursive "$name@$digest"
          done
      - name: Log out
        if: always()
        run: rm -f ~/.docker/config.json ~/.config/helm/registry/config.json

  release:
    needs: [names, registry]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: assets
          path: assets
      - run: .ci/install-tools cosign
      - run: cosign sign-blob --yes --bundle assets/SHA256SUMS.sigstore.json assets/SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          IS_PRERELEASE: ${{ contains(needs.names.outputs.version, '-') }}
        run: |
          changelog=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md
          gh release create "$GITHUB_REF_NAME" assets/* --verify-tag --prerelease="$IS_PRERELEASE" \
              --title "$GITHUB_REF_NAME" --notes "[The changelog]($changelog) has the changes and the upgrade steps."
