# shellcheck shell=bash disable=SC2154
# Writes images in the OCI layout, with no daemon. It needs artifacts.sh, and an empty folder in $work.
# Nothing in them has a time or an owner, so the same files always give the same digest.

layout=$work/image
oci=application/vnd.oci.image

require_static() {
    if [[ $(ldd "$1" 2>/dev/null) == *'=>'* ]]; then
        echo "image: $1 needs shared libraries, and the image has none; use scripts/static" >&2
        return 1
    fi
}

digest() { sha256sum <"$1" | cut -d ' ' -f 1; }

# store FILE TYPE: keeps it as a blob, and prints the fields of its descriptor.
store() {
    local sum
    sum=$(digest "$1")
    install -D -m 644 "$1" "$layout/blobs/sha256/$sum"
    printf '"mediaType":"%s","digest":"sha256:%s","size":%s' "$oci.$2" "$sum" "$(wc -c <"$1")"
}

# store_image ARCH BINARY LICENCES: stores one architecture's image, and prints the fields of its
# descriptor. Its parts stay in $work/ARCH.
store_image() {
    local parts=$work/$1 config layer manifest
    install -D -m 755 "$2" "$parts/drainward"
    install -m 644 "$3" "$parts/LICENSES.txt"
    install -m 644 LICENSE "$parts/"
    pack --directory "$parts" --file "$parts/layer" LICENSE LICENSES.txt drainward
    gzip --no-name --keep "$parts/layer"
    cat >"$parts/config" <<JSON
{"architecture":"$1","os":"linux",
 "config":{"Entrypoint":["/drainward"],"Env":["PATH=/"],"User":"65532:65532","Labels":{
  "org.opencontainers.image.title":"drainward","org.opencontainers.image.version":"$version",
  "org.opencontainers.image.licenses":"Apache-2.0"}},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$parts/layer")"]}}
JSON
    config=$(store "$parts/config" config.v1+json)
    layer=$(store "$parts/layer.gz" layer.v1.tar+gzip)
    cat >"$parts/manifest" <<JSON
{"schemaVersion":2,"mediaType":"$oci.manifest.v1+json",
 "config":{$config},
 "layers":[{$layer}]}
JSON
    manifest=$(store "$parts/manifest" manifest.v1+json)
    echo "$manifest,\"platform\":{\"architecture\":\"$1\",\"os\":\"linux\"}"
}

# index DESCRIPTOR...
index() {
    local IFS=,
    echo "{\"schemaVersion\":2,\"mediaType\":\"$oci.index.v1+json\",\"manifests\":[$*]}"
}

# archive FILE NAME FIELDS: packs the layout, with that descriptor as the image NAME.
archive() {
    local names="\"io.containerd.image.name\":\"$2\",\"org.opencontainers.image.ref.name\":\"$2\""
    index "{$3,\"annotations\":{$names}}" >"$layout/index.json"
    echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
    (cd "$layout" && pack -- *) >"$1.new"
    mv "$1.new" "$1"
}
