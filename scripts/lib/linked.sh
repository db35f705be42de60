# shellcheck shell=bash disable=SC2034,SC2154
# What is linked into the static binary, and the names of its sources. It needs artifacts.sh.

own_source=drainward-$version-source.tar.gz

# Prints NAME|VERSION|LICENCE for each. Cargo.lock would also list what only the tests and other
# systems use.
linked_crates() {
    cargo tree --locked --color never --edges normal --prefix none --format '{p}|{l}' |
        sed -E '/^drainward(-decision)? /d; s/ \(\*\)$//; s/^([^ ]+) v([^ |]+)[^|]*/\1|\2/' | LC_ALL=C sort -u
}

# package_of ARCHIVE: the package from which the linker takes that static library.
package_of() {
    local path owner
    path=$(realpath "$(cc -print-file-name="$1")")
    if ! owner=$(dpkg-query --search "$path"); then
        echo "no Debian package has $1, so its licence and source are unknown; build on Debian or Ubuntu" >&2
        return 1
    fi
    echo "${owner%%: *}"
}

version_of() { dpkg-query --show --showformat '${source:Version}' "$1"; }

glibc_version() {
    local package
    package=$(package_of libc.a) && version_of "$package"
}

# GitHub renames a release's file that has other characters.
glibc_source_file() {
    local glibc
    glibc=$(glibc_version) && echo "drainward-$version-glibc-${glibc//[^0-9a-z.-]/.}.tar"
}
