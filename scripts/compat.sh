#!/bin/sh
# Runs the released lockctl beside today's, on Redis and on PostgreSQL, and the released manual and
# examples against today's crates. Arguments go to `cargo test`.
set -eu
cd "$(dirname "$0")/.."

released=a01f455
target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
folder=$target/compat/$released

if [ ! -x "$folder/lockctl" ]; then
    if ! git cat-file -e "$released^{commit}" 2>/dev/null; then
        echo "NOT CHECKED: this clone lacks the released commit $released. Fetch its history." >&2
        exit 1
    fi
    rm -rf "$folder"
    mkdir -p "$folder/source"
    git archive "$released" | tar -x -C "$folder/source"
    (
        cd "$folder/source"
        # The two builds share a target folder for the dependencies' sake. Under one version, Cargo
        # would take either's crates for the other's.
        sed 's/\(version = "=\{0,1\}\)0\.1\.0"/\10.0.0"/' Cargo.toml >renumbered
        mv renumbered Cargo.toml
        cargo build -p lock-cli --target-dir "$target"
    )
    mv "$target/debug/lockctl" "$folder/lockctl"
fi

export LOCK_TEST_RELEASED_LOCKCTL="$folder/lockctl"
cargo test --locked -p lock-cli --test it "$@" -- --ignored compat::

rm -rf "$folder/manual"
mkdir "$folder/manual"
git archive "$released" README.md docs examples | tar -x -C "$folder/manual"
git show "$released:Cargo.toml" |
    sed -e 's/^members = .*/members = ["docs", "examples"]/' -e "s|path = \"lock-|path = \"$PWD/lock-|" \
        -e 's/^version = .*/version = "0.0.0"/' >"$folder/manual/Cargo.toml"
cp Cargo.lock "$folder/manual"
cargo test --manifest-path "$folder/manual/Cargo.toml" --target-dir "$target" --workspace "$@"
