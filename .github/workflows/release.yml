# Builds a release from a tag such as v0.4.0, and attaches its files to a draft. Nothing goes to a registry.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    # Named like this, the shell also fails when a command inside a pipeline does.
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag names the version in Cargo.toml
        id: check
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version."
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"

  binary:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      VERSION: ${{ needs.version.outputs.version }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          # On Linux this builds in a container with glibc 2.28, so that the binary runs on older systems too.
          manylinux: "2_28"
          rust-toolchain: "1.95"
          args: --release --out dist
      - name: Pack the wheel's binary by itself
        run: |
          mkdir files
          cp dist/*.whl files/
          unzip -j dist/*.whl '*/scripts/tidings' -d unpacked
          [ "$(unpacked/tidings --version)" = "tidings $VERSION" ]
          tar -czf "files/tidings-$VERSION-$TARGET.tar.gz" -C unpacked tidings
      - uses: actions/upload-artifact@v7
        with:
          name: release-${{ matrix.target }}
          path: files
          if-no-files-found: error

  clients:
    needs: version
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - name: Build both packages
        run: |
          python -m pip wheel --no-deps --wheel-dir files ./clients/python
          npm install --no-package-lock --prefix clients/typescript
          npm pack --pack-destination files ./clients/typescript
      - uses: actions/upload-artifact@v7
        with:
          name: release-clients
          path: files
          if-no-files-found: error

  image:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, processor: amd64 }
          - { runner: ubuntu-24.04-arm, processor: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      VERSION: ${{ needs.version.outputs.version }}
      PROCESSOR: ${{ matrix.processor }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v4
      - uses: docker/build-push-action@v7
        with:
          context: .
          file: docker/Dockerfile
          tags: tidings:${{ needs.version.outputs.version }}
          load: true
          push: false
      - name: Save the image as a file
        run: |
          [ "$(docker run --rm "tidings:$VERSION" --version)" = "tidings $VERSION" ]
          mkdir files
          docker save "tidings:$VERSION" | gzip >"files/tidings-$VERSION-image-$PROCESSOR.tar.gz"
      - uses: actions/upload-artifact@v7
        with:
          name: release-image-${{ matrix.processor }}
          path: files
          if-no-files-found: error

  attach:
    needs: [binary, clients, image]
    runs-on: ubuntu-24.04
    # Only this job may write, and it runs none of the project's code.
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: release-*
          merge-multiple: true
      - name: List the checksums
        run: sha256sum -- *.gz *.tgz *.whl >SHA256SUMS
      - name: Attach the files to the tag's release, or to a new draft
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          if ! gh release view "$GITHUB_REF_NAME"; then
            changelog=$GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md
            gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See [the changelog]($changelog)."
          fi
          gh release upload "$GITHUB_REF_NAME" --clobber ./*
