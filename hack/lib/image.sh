# shellcheck shell=bash
# Makes OCI images with tar and sha256sum, so that no container engine is needed.

# blob LAYOUT TYPE: stores standard input in the layout, and prints the fields of its descriptor.
blob() {
  local file=$1/blob sum
  cat >"$file"
  sum=$(sha256sum <"$file" | cut -d ' ' -f 1)
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$sum" "$(stat -c %s "$file")"
  mv "$file" "$1/blobs/sha256/$sum"
}

# Equal files give an equal archive.
plain_tar() {
  tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@${SOURCE_DATE_EPOCH:-0}" "$@"
}

# The name under which containerd looks an image up.
qualified() {
  if [[ $1 != */* ]]; then
    echo "docker.io/library/$1"
  elif [[ ${1%%/*} == *[.:]* || ${1%%/*} == localhost ]]; then
    echo "$1"
  else
    echo "docker.io/$1"
  fi
}

# make_image ARCHIVE NAME:TAG ARCHITECTURE ROOT CONFIG: one layer, from the directory ROOT. CONFIG is JSON.
make_image() {
  local archive=$1 name=$2 arch=$3 root=$4 layout unpacked layer config manifest
  layout=$(mktemp -d)
  mkdir -p "$layout/blobs/sha256"
  plain_tar -C "$root" -cf "$layout/layer" .
  unpacked=$(sha256sum <"$layout/layer" | cut -d ' ' -f 1)
  if [[ ${COMPRESS_LAYERS:-} ]]; then
    layer=$(gzip --no-name <"$layout/layer" | blob "$layout" layer.v1.tar+gzip)
  else
    layer=$(blob "$layout" layer.v1.tar <"$layout/layer")
  fi
  config=$(printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$arch" "$5" "$unpacked" | blob "$layout" config.v1+json)
  manifest=$(printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
    "$config" "$layer" | blob "$layout" manifest.v1+json)
  printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"io.containerd.image.name":"%s","org.opencontainers.image.ref.name":"%s"}}]}' \
    "$manifest" "$(qualified "$name")" "${name##*:}" >"$layout/index.json"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
  plain_tar -C "$layout" -cf "$archive" oci-layout index.json blobs
  rm -r "$layout"
}

# add_libraries ROOT PROGRAM: copies the program's loader and shared libraries to their usual places.
add_libraries() {
  local file
  # conda-forge's Go programs need the loader, though ldd calls them static.
  for file in $({ ldd /bin/sh | grep ld-linux && ldd "$2"; } 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$file" "$1/${file#"${LIBRARY_ROOT:-}"}"
  done
}
