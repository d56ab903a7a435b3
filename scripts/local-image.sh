#!/bin/sh
# Makes a Docker image of the installed `redis` or `postgres`, with no registry, and prints its name.
set -eu

case ${1-} in
redis)
    server=$(command -v redis-server || command -v valkey-server)
    programs=$server
    data=
    change="ENTRYPOINT [\"$server\"]"
    ;;
postgres)
    initdb=$(command -v initdb || ls -v /usr/lib/postgresql/*/bin/initdb | tail -n 1)
    bin=$(dirname "$(realpath "$initdb")")
    server=$bin/postgres
    modules=$(ls -d "$bin/../lib" /usr/lib64/pgsql 2>/dev/null | tail -n 1)
    programs="/bin/sh $bin/initdb $server $(realpath "$modules/plpgsql.so" "$modules/dict_snowball.so")"
    data=$(ls -d /usr/share/postgresql /usr/share/pgsql /usr/share/zoneinfo 2>/dev/null || true)
    change="ENV PATH=$bin:/bin"
    ;;
*)
    echo "usage: $0 redis|postgres" >&2
    exit 2
    ;;
esac

image=lock-test-$1:$(cat "$0" "$server" | cksum | cut -d ' ' -f 1)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    root=$(mktemp -d)
    trap 'rm -rf "$root"' EXIT
    libraries=$(ldd $programs | grep -o '/[^ ]* (' | tr -d '(' | sort -u)
    cp --parents --dereference $programs $libraries "$root"
    [ -z "$data" ] || cp --parents --recursive $data "$root"
    mkdir -p "$root/etc" "$root/tmp"
    echo 'postgres:x:999:999::/tmp:/bin/sh' >"$root/etc/passwd"
    chmod -R a+rX "$root"
    chmod 1777 "$root/tmp"
    tar -C "$root" -c . | docker import --change "$change" - "$image" >/dev/null
fi
echo "$image"
