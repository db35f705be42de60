# shellcheck shell=bash disable=SC2034
# What the names and places of built files are made from.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
version=$(sed -n '0,/^version/s/^version = "\(.*\)"/\1/p' Cargo.toml)
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

# An archive with no times or owners.
pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=go=rX "$@"; }
