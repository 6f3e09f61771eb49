# Publishes a release for a tag such as v1.2.3. Set these in the repository's settings first:
#
#   variables   IMAGE_REPOSITORY    such as registry.example.com/team/nodepulse
#               CHART_REPOSITORY    such as oci://registry.example.com/team/charts, in the same registry
#   secrets     REGISTRY_USER, REGISTRY_PASSWORD
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
  CHART_REPOSITORY: ${{ vars.CHART_REPOSITORY }}
jobs:
  build:
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-24.04}
        - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - name: Check the settings and the tag
      run: |
        : "${IMAGE_REPOSITORY:?}" "${CHART_REPOSITORY:?}"
        rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
        test "v$(cargo pkgid --locked | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
    - run: hack/release
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.arch }}
        path: target/dist/nodepulse-*
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/download-artifact@v4
    - name: Gather the files
      run: |
        mkdir dist
        cp amd64/* arm64/*-arm64.* dist
        cd dist
        sha256sum nodepulse-* >SHA256SUMS
    - name: Push the image and the chart
      env:
        REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        version=${GITHUB_REF_NAME#v}
        docker login "${IMAGE_REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        for kind in "" fence-agents; do
          image=$IMAGE_REPOSITORY:$version${kind:+-$kind}
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:dist/nodepulse-$version-linux-$arch${kind:+.$kind}.image.tar" "docker://$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image"-{amd64,arm64}
        done
        helm push "dist/nodepulse-$version.tgz" "$CHART_REPOSITORY"
    - name: Make the release
      env:
        GH_TOKEN: ${{ github.token }}
      run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/*
