#!/bin/sh
# Everything that CI checks apart from the tests.
set -eu
cd "$(dirname "$0")/.."

published="lock-macros lock-core lock-testkit lock-tls lock-url lock-redis lock-sql lock-postgres lock-mysql lock-sqlite lock-etcd lock-connect lock-tower lock-cli"
fail() { echo "$1" >&2; exit 1; }
crates_in() { cargo tree --locked --prefix none --format '{lib}' "$@" | cut -d' ' -f1 | sort -u; }

cargo fmt --all --check
sh scripts/layers.sh
cargo clippy --locked --workspace --all-features --all-targets -- -D warnings

for crate in $published; do
    for feature in "" $(sed -n '/^\[features\]/,/^\[/s/^\([a-z-]*\) = .*/\1/p' "$crate/Cargo.toml"); do
        echo "Checking $crate with features [$feature]"
        cargo clippy --locked --quiet -p "$crate" --no-default-features --features "$feature" -- -D warnings
    done
done

RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --all-features --no-deps

crates=$(crates_in -p lock-testkit --edges normal,build | wc -l)
echo "lock-core with MemoryBackend and tokio is $crates crates"
[ "$crates" -le 40 ] || fail "That is over the budget of 40"
if crates_in -p lock-examples | grep -xE 'testcontainers|axum|actix_web|tonic|rustls|tokio_postgres|mysql_async|rusqlite'; then
    fail "The quick start must not build these"
fi

# Builds each crate from its own archive. Cargo takes an unpacked archive for unchanged while its
# version is, so each run has a folder of its own.
packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
# shellcheck disable=SC2046,SC2086
cargo package --locked --allow-dirty --target-dir "$packages" $(printf -- '-p %s ' $published)
