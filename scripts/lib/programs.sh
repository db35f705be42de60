# shellcheck shell=bash
# Finds or installs the lab's programs. Everything goes under $programs, and nothing needs root.
# Order: PATH, then conda-forge if a client for it is present, then the makers' own releases.
# Programs that neither of those offers are unpacked from the system's own apt sources.

programs=${DRAINWARD_TEST_PROGRAMS:-$PWD/target/programs}
kubernetes_version=${DRAINWARD_TEST_KUBERNETES:-1.34.3}
etcd_version=3.5.21
grpcurl_version=1.9.3
helm_version=4.2.0
prometheus_version=2.34.0
actionlint_version=1.7.12
cargo_deny_version=0.19.0
cosign_version=3.0.4
crane_version=0.21.6
kubernetes_releases=${DRAINWARD_TEST_KUBERNETES_RELEASES:-https://dl.k8s.io/release}
helm_releases=${DRAINWARD_TEST_HELM_RELEASES:-https://get.helm.sh}
github=${DRAINWARD_TEST_GITHUB:-https://github.com}
export PATH=$programs/bin:$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { echo "programs: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# need PROGRAM...: afterwards each is on PATH, or the script has failed.
need() {
    local name client portable=() packaged=()
    mkdir -p "$programs/bin"
    for name; do
        if ! have "$name" && [[ $(conda_package "$name") ]]; then portable+=("$name"); fi
    done
    if ((${#portable[@]})); then
        client=$(command -v micromamba mamba conda | head -n 1) || true
        if [[ ! $client ]] || ! from_conda "$client" "${portable[@]}"; then
            for name in "${portable[@]}"; do have "$name" || from_makers "$name"; done
        fi
    fi
    # Only now, since a release may have brought more than was asked for.
    for name; do have "$name" || packaged+=("$name"); done
    if ((${#packaged[@]})); then from_apt "${packaged[@]}"; fi
    for name; do have "$name" || die "could not get $name; install it and put it on PATH"; done
}

conda_package() {
    case $1 in
    kubectl) echo "kubernetes-client=${kubernetes_version%.*}" ;;
    kube*) echo "kubernetes-server=${kubernetes_version%.*}" ;;
    etcd | etcdctl) echo etcd ;;
    grpcurl | prometheus | actionlint) echo "$1" ;;
    helm) echo "kubernetes-helm=${helm_version%.*}" ;;
    cargo-deny) echo "cargo-deny=${cargo_deny_version%.*}" ;;
    cosign) echo "cosign=${cosign_version%.*}" ;;
    crane) echo "crane=${crane_version%.*}" ;;
    esac
}

from_conda() {
    local client=$1 name verb=create packages=()
    shift
    for name; do packages+=("$(conda_package "$name")"); done
    if [[ -d $programs/conda/conda-meta ]]; then verb=install; fi
    say "installing $* from conda-forge into $programs/conda"
    if ! "$client" "$verb" --yes --quiet --prefix "$programs/conda" \
        --override-channels --channel conda-forge "${packages[@]}" >&2; then
        say "$client failed; trying the makers' releases"
        return 1
    fi
    for name; do ln -sf "$programs/conda/bin/$name" "$programs/bin/"; done
}

from_makers() {
    local name=$1 arch base file
    case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) die "no release of $name is known for $(uname -m); install it and put it on PATH" ;;
    esac
    case $name in
    kube*)
        base=$kubernetes_releases/v$kubernetes_version/bin/linux/$arch
        download "$base" "$name" "$name.sha256"
        install -m 755 "$programs/downloads/$name" "$programs/bin/"
        ;;
    etcd*)
        base=$github/etcd-io/etcd/releases/download/v$etcd_version
        file=etcd-v$etcd_version-linux-$arch
        download "$base" "$file.tar.gz" SHA256SUMS
        unpack "$file.tar.gz" "$file/etcd" "$file/etcdctl"
        ;;
    grpcurl)
        base=$github/fullstorydev/grpcurl/releases/download/v$grpcurl_version
        file=grpcurl_${grpcurl_version}_linux_${arch/amd64/x86_64}.tar.gz
        download "$base" "$file" "grpcurl_${grpcurl_version}_checksums.txt"
        unpack "$file" grpcurl
        ;;
    helm)
        file=helm-v$helm_version-linux-$arch.tar.gz
        download "$helm_releases" "$file" "$file.sha256"
        unpack "$file" "linux-$arch/helm"
        ;;
    prometheus)
        base=$github/prometheus/prometheus/releases/download/v$prometheus_version
        file=prometheus-$prometheus_version.linux-$arch
        download "$base" "$file.tar.gz" sha256sums.txt
        unpack "$file.tar.gz" "$file/prometheus" "$file/promtool"
        ;;
    actionlint)
        base=$github/rhysd/actionlint/releases/download/v$actionlint_version
        file=actionlint_${actionlint_version}_linux_$arch.tar.gz
        download "$base" "$file" "actionlint_${actionlint_version}_checksums.txt"
        unpack "$file" actionlint
        ;;
    cargo-deny)
        base=$github/EmbarkStudios/cargo-deny/releases/download/$cargo_deny_version
        file=cargo-deny-$cargo_deny_version-$(uname -m)-unknown-linux-musl
        download "$base" "$file.tar.gz" "$file.tar.gz.sha256"
        unpack "$file.tar.gz" "$file/cargo-deny"
        ;;
    cosign)
        base=$github/sigstore/cosign/releases/download/v$cosign_version
        download "$base" "cosign-linux-$arch" cosign_checksums.txt
        install -m 755 "$programs/downloads/cosign-linux-$arch" "$programs/bin/cosign"
        ;;
    crane)
        base=$github/google/go-containerregistry/releases/download/v$crane_version
        file=go-containerregistry_Linux_${arch/amd64/x86_64}.tar.gz
        download "$base" "$file" checksums.txt
        unpack "$file" crane
        ;;
    esac
}

# unpack ARCHIVE MEMBER...: puts each in the folder of programs, whatever folder it was in.
unpack() {
    tar -xzf "$programs/downloads/$1" --no-same-owner -C "$programs/bin" --transform 's|.*/||' "${@:2}"
}

# download BASE FILE SUMS: SUMS holds FILE's SHA-256, alone or as a line of sha256sum's.
download() {
    local base=$1 file=$2 path=$programs/downloads/$2 sums expected actual
    local curl=(curl --fail --silent --show-error --location --connect-timeout 20 --max-time 600)
    have curl || die "downloading $file needs curl; install it"
    say "installing $base/$file into $programs/bin"
    mkdir -p "$programs/downloads"
    if ! sums=$("${curl[@]}" "$base/$3") || ! "${curl[@]}" --output "$path" "$base/$file"; then
        die "could not download $file; check the network, or put the program on PATH"
    fi
    expected=$(awk -v file="$file" 'NF == 1 || $2 == file { print $1 }' <<<"$sums")
    actual=$(sha256sum <"$path")
    if [[ ${actual%% *} != "$expected" ]]; then
        rm "$path"
        die "$file does not match its published checksum, so it was not installed; try again"
    fi
}

apt_package() {
    case $1 in
    ip | ss) echo iproute2 ;;
    nft) echo nftables ;;
    ctr) echo containerd ;;
    promtool) echo prometheus ;;
    ptp | host-local | loopback) echo containernetworking-plugins ;;
    ip*tables*) echo iptables ;;
    nsenter | unshare | setpriv | setsid) echo util-linux ;;
    *) echo "$1" ;;
    esac
}

# apt-get with lists and archives of its own, so that it needs no root and changes no system file.
private_apt() {
    local options=(-qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State::Lists=$programs/apt/lists" -o "Dir::Cache=$programs/apt")
    mkdir -p "$programs"/apt/{lists,archives}/partial
    if [[ ! ${apt_is_current:-} ]]; then
        apt-get "${options[@]}" update >&2 || die "apt-get update failed; check the network"
        apt_is_current=yes
    fi
    apt-get "${options[@]}" "$@" >&2 || die "apt-get $* failed; install the package yourself"
}

# Unpacking, unlike installing, starts no haproxy or keepalived service on this machine.
from_apt() {
    local name archive binary root=$programs/root packages=() libraries
    for name; do packages+=("$(apt_package "$name")"); done
    have apt-get || die "$* missing; install these with your package manager: ${packages[*]}"
    say "unpacking $* from this system's apt sources into $root"
    private_apt install --yes --download-only --reinstall --no-install-recommends "${packages[@]}"
    for archive in "$programs"/apt/archives/*.deb; do dpkg-deb --extract "$archive" "$root"; done
    libraries=lib/$(uname -m)-linux-gnu
    for name; do
        for binary in "$root"/{usr/,}{sbin,bin,lib/cni}/{"${name/tables/tables-nft}","$name"}; do
            if [[ -x $binary ]]; then break; fi
        done
        [[ -x $binary ]] || continue
        {
            echo '#!/usr/bin/env bash'
            printf 'export LD_LIBRARY_PATH=%q\n' "$root/usr/$libraries:$root/$libraries"
            printf 'export XTABLES_LIBDIR=%q\n' "$root/usr/$libraries/xtables"
            printf 'exec %q "$@"\n' "$binary"
        } >"$programs/bin/$name"
        chmod +x "$programs/bin/$name"
    done
}

# from_pypi FOLDER PACKAGE...: makes a Python environment with these packages, unless it is there.
from_pypi() {
    local folder=$1
    shift
    if [[ -f $folder/installed ]]; then return; fi
    say "installing $* from PyPI into $folder"
    python3 -m venv "$folder" || die "$* need Python 3.11 or later with venv; install it"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 ||
        die "pip could not install $*; check the network"
    touch "$folder/installed"
}

# Octavia's own HAProxy templates. Only that one package is unpacked, and none of its code is run.
need_octavia_templates() {
    local inside=usr/lib/python3/dist-packages/octavia/common/jinja/haproxy/combined_listeners/templates
    if [[ ${DRAINWARD_TEST_OCTAVIA_TEMPLATES:-} ]]; then return; fi
    export DRAINWARD_TEST_OCTAVIA_TEMPLATES=$programs/octavia/$inside
    if [[ -d $DRAINWARD_TEST_OCTAVIA_TEMPLATES ]]; then return; fi
    have apt-get || die "set DRAINWARD_TEST_OCTAVIA_TEMPLATES to this folder of Octavia's source: ${inside#*-packages/}"
    say "unpacking python3-octavia from this system's apt sources into $programs/octavia"
    mkdir -p "$programs/octavia"
    (cd "$programs/octavia" && private_apt download python3-octavia && dpkg-deb --extract ./*.deb .)
}

need_namespaces() {
    local error
    if error=$(unshare --user --map-root-user --net --mount --pid --fork --mount-proc true 2>&1); then
        return
    fi
    die "the lab needs user namespaces, and this system refuses them: $error
  Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  older Debian:           sudo sysctl kernel.unprivileged_userns_clone=1
  others:                 sudo sysctl user.max_user_namespaces=15000
  in a container:         start it with --privileged"
}

need_lab() {
    need unshare nsenter setsid mount
    need_namespaces
    need kube-apiserver etcd etcdctl haproxy ip nft openssl
}

# A kubeadm node, and drainward's image for it.
need_node() {
    need kubeadm kubelet kubectl kube-controller-manager kube-scheduler
    need containerd ctr runc ptp host-local loopback
    DRAINWARD_TEST_IMAGE=${DRAINWARD_TEST_IMAGE:-$(test_image)}
    export DRAINWARD_TEST_IMAGE
}

# Prints the path of the debug build's image. Other runs in this checkout may be using it, so one
# at a time builds it, and only if something in it has changed.
test_image() {
    local static input
    flock 9
    static=$(scripts/static dev) || return
    for input in "$static" LICENSE Cargo.lock scripts/{image,licenses,lib/*}; do
        if [[ $input -nt $static.oci.tar ]]; then
            scripts/image "$static"
            return
        fi
    done
    echo "$static.oci.tar"
} 9<scripts/lib
