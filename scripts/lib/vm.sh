# shellcheck shell=bash
# Installs a virtual machine under $programs: QEMU, Debian's kernel, and a first file system with
# AppArmor's tools. Source programs.sh first.
: "${programs:?source scripts/lib/programs.sh first}"

need_vm() {
    export DRAINWARD_TEST_VM=$programs/vm
    local vm=$DRAINWARD_TEST_VM archive
    if [[ ! -f $vm/installed ]]; then
        if ! grep -qsx ID=debian /etc/os-release || [[ $(uname -m) != x86_64 ]]; then
            say "the virtual machine needs Debian on x86_64, so the benchmark apparmor will fail"
            return
        fi
        say "unpacking QEMU, a kernel and AppArmor from this system's apt sources into $vm"
        mkdir -p "$vm"/{apt/archives/partial,root}
        private_apt -o "Dir::Cache=$vm/apt" install --yes --download-only --reinstall \
            --no-install-recommends qemu-system-x86 qemu-system-{common,data} seabios kmod
        download_guest "$vm/apt/archives"
        for archive in "$vm"/apt/archives/*.deb; do
            case ${archive##*/} in
            apparmor_*) dpkg-deb --extract "$archive" "$vm/apparmor" ;;
            *) dpkg-deb --extract "$archive" "$vm/root" ;;
            esac
        done
        cp "$vm"/root/boot/vmlinuz-* "$vm/kernel"
        gather_first_files "$vm"
        write_qemu "$vm"
        rm -rf "$vm"/{apt,apparmor} "$vm"/root/{boot,{usr/,}lib/modules}
        touch "$vm/installed"
    fi
    install -m 755 tests/lab/vm/init "$vm/first/init"
    (cd "$vm/first" && find . | ./busybox cpio -o -H newc >"$vm/initrd" 2>/dev/null)
}

# download_guest FOLDER. The kernel's package has its version in its name.
download_guest() (
    cd "$1" || return
    private_apt download linux-image-amd64 apparmor busybox-static
    private_apt download "$(dpkg-deb --field linux-image-amd64_*.deb Depends | cut -d ' ' -f 1)"
)

# gather_first_files FOLDER: what tests/lab/vm/init needs, with the modules in their loading order.
gather_first_files() {
    local root=$1/root first=$1/first version kmod module number=100
    local modules=(virtio_pci 9pnet_virtio 9p overlay bridge veth tcp_diag nf_tables)
    mkdir -p "$first"/{modules,added/etc,added/usr/{sbin,share}}
    cp "$(find "$root" -type f -path '*bin/busybox')" "$first/"
    cp "$(find "$1/apparmor" -type f -name apparmor_parser)" "$first/added/usr/sbin/"
    cp -r "$1"/apparmor/etc/apparmor{,.d} "$first/added/etc/"
    cp -r "$1"/apparmor/usr/share/apparmor-features "$first/added/usr/share/"
    if [[ ! -d $root/lib/modules ]]; then mkdir -p "$root/lib" && ln -s ../usr/lib/modules "$root/lib/"; fi
    version=$(ls "$root/lib/modules")
    kmod=$(find "$root" -type f -path '*bin/kmod')
    (exec -a depmod "$kmod" --basedir "$root" "$version")
    # nf_tables asks for this checksum by a name that is no module's.
    (exec -a modprobe "$kmod" --dirname "$root" --set-version "$version" --show-depends --all crc32c "${modules[@]}") |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do cp "$module" "$first/modules/$((number++))-${module##*/}"; done
}

# write_qemu FOLDER
write_qemu() {
    local root=$1/root libraries=lib/x86_64-linux-gnu
    {
        echo '#!/usr/bin/env bash'
        printf 'export LD_LIBRARY_PATH=%q\n' "$root/usr/$libraries:$root/$libraries"
        printf 'export QEMU_MODULE_DIR=%q\n' "$root/usr/$libraries/qemu"
        printf 'exec %q -L %q -L %q "$@"\n' "$root"/usr/{bin/qemu-system-x86_64,share/qemu,share/seabios}
    } >"$1/qemu"
    chmod +x "$1/qemu"
}
