#!/bin/sh
# Runs the tests, after installing the servers that are missing. Arguments go to `cargo test`.
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }

# Takes the package manager's command, then its names for Redis, PostgreSQL, faketime, MariaDB
# and etcd.
install_missing() {
    missing=
    has redis-server || has valkey-server || missing="$missing $2"
    # Debian keeps these two off a user's PATH.
    has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing $3"
    has pgbouncer || [ -x /usr/sbin/pgbouncer ] || missing="$missing pgbouncer"
    has mariadbd || has mysqld || [ -x /usr/sbin/mariadbd ] || [ -x /usr/sbin/mysqld ] || missing="$missing $5"
    { has etcd && has etcdctl; } || missing="$missing $6"
    has faketime || missing="$missing $4"
    [ -n "$missing" ] || return 0
    echo "Installing the missing test servers:$missing" >&2
    [ -z "${refresh-}" ] || $refresh
    $1 $missing
}

sudo=sudo
[ "$(id -u)" != 0 ] || sudo=
if has apt-get; then
    refresh="$sudo apt-get update"
    install_missing "$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y" redis-server postgresql faketime mariadb-server \
        "etcd-server etcd-client"
elif has dnf; then
    install_missing "$sudo dnf install -y" redis postgresql-server libfaketime mariadb-server etcd
elif has brew; then
    install_missing "brew install" redis postgresql libfaketime mariadb etcd
else
    install_missing "echo Found no apt-get, dnf or brew. Please install:" redis postgresql libfaketime mariadb etcd
fi

# The images are made of this machine's own binaries, which only a Linux engine can run.
if [ "$(uname)" = Linux ] && docker info >/dev/null 2>&1; then
    LOCK_TEST_REDIS_IMAGE=${LOCK_TEST_REDIS_IMAGE:-$(scripts/local-image.sh redis)}
    LOCK_TEST_POSTGRES_IMAGE=${LOCK_TEST_POSTGRES_IMAGE:-$(scripts/local-image.sh postgres)}
    export LOCK_TEST_REDIS_IMAGE LOCK_TEST_POSTGRES_IMAGE
fi

exec cargo test --workspace --all-features "$@"
