# shellcheck shell=bash
# Installs OpenStack's balancers under $programs. Source programs.sh first.
: "${programs:?source scripts/lib/programs.sh first}"

octavia_version=19.0.0

# Octavia's API, worker and amphora agent.
need_octavia() {
    export DRAINWARD_TEST_OCTAVIA=$programs/octavia-$octavia_version
    # Octavia imports pyroute2 without depending on it.
    from_pypi "$DRAINWARD_TEST_OCTAVIA" "octavia==$octavia_version" pyroute2
}

# OVN and Open vSwitch. On Debian, OVN comes from a chosen suite: trixie has 25.03, and bookworm has
# 23.03. Other systems with apt get their own version.
need_ovn() {
    local suite=${DRAINWARD_TEST_OVN_SUITE:-trixie}
    export DRAINWARD_TEST_OVN=$programs/ovn-$suite
    need ethtool
    unpack_ovn trixie
    if [[ $suite == trixie ]]; then return; fi
    unpack_ovn "$suite"
    # Bookworm's Open vSwitch 3.1 can abort on an assertion in its userspace conntrack.
    cp "$programs"/ovn-trixie/bin/ovs-* "$DRAINWARD_TEST_OVN/bin/"
    cp "$programs/ovn-trixie/vswitch.ovsschema" "$DRAINWARD_TEST_OVN/"
}

# unpack_ovn SUITE
unpack_ovn() {
    local suite=$1 folder=$programs/ovn-$1 archive name libraries loader
    if [[ -f $folder/installed ]]; then return; fi
    have apt-get || die "OVN comes from apt; to leave its test out: scripts/test -- --skip behind_ovn"
    say "unpacking OVN and Open vSwitch into $folder"
    download_ovn "$suite" "$folder/apt"
    mkdir -p "$folder"/{root,bin}
    for archive in "$folder"/apt/archives/{lib,zlib,ovn-,openvswitch-}*.deb; do
        dpkg-deb --extract "$archive" "$folder/root"
    done
    # Each program runs on its own suite's C library and loader.
    libraries=$(find "$folder/root" -maxdepth 3 -type d -path '*/lib/*-linux-gnu' -printf '%p:')
    loader=$(find "$folder/root" -type f -name 'ld-linux*' -print -quit)
    for name in ovsdb-{server,tool} ovs-{vswitchd,vsctl} ovn-{northd,controller,nbctl,sbctl}; do
        printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' "$loader" "${libraries%:}" \
            "$(find "$folder/root/usr" -type f -executable -name "$name" -print -quit)" >"$folder/bin/$name"
        chmod +x "$folder/bin/$name"
    done
    find "$folder/root" -type f -name '*.ovsschema' -exec cp {} "$folder/" \;
    rm -r "$folder/apt"
    touch "$folder/installed"
}

# download_ovn SUITE FOLDER: this apt believes that nothing is installed, so it gets every library.
download_ovn() {
    local suite=$1 apt=$2 mirror
    mkdir -p "$apt"/{lists,archives}/partial
    : >"$apt/status"
    cat >"$apt/apt.conf" <<CONF
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
Dir { State "$apt"; State::status "$apt/status"; Cache "$apt"; };
APT::Sandbox::User "$(id -un)";
CONF
    # shellcheck disable=SC2016 # apt expands this, not the shell
    mirror=$(private_apt indextargets --format '$(REPO_URI)' 'Label: Debian' 2>&1 | sed -n '\|^[a-z+]*:/|{p;q}')
    if [[ $mirror ]]; then
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$apt/sources.list"
        echo "Dir::Etc { SourceList \"$apt/sources.list\"; SourceParts \"-\"; };" >>"$apt/apt.conf"
    fi
    apt-get -qq -c "$apt/apt.conf" update >&2 || die "apt-get update failed for $suite; check the network"
    apt-get -qq -c "$apt/apt.conf" install --download-only --no-install-recommends ovn-central ovn-host >&2 ||
        die "could not download OVN; check the network"
}

# nginx with its module for TCP, which is a package of its own.
need_nginx() {
    local module=$programs/root/usr/lib/nginx/modules/ngx_stream_module.so
    if [[ ${DRAINWARD_TEST_NGINX_STREAM:-} ]]; then return; fi
    # Both come from one source, since a module fits only its own version.
    if [[ ! -f $module ]]; then from_apt nginx libnginx-mod-stream; fi
    export DRAINWARD_TEST_NGINX_STREAM=$module
}
