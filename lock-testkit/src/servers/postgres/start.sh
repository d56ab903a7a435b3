# Starts PostgreSQL in ./data, which it creates the first time. The arguments go to the server.
# Environment: BIN (the binaries' directory with a trailing slash, or empty for the PATH),
# PASSWORD, and for TLS both TLS_CERTIFICATE and TLS_KEY.
set -e
umask 077
if [ ! -d data ]; then
    printf '%s\n' "$PASSWORD" >password
    "${BIN}initdb" -D data -U postgres --pwfile=password -A password -E UTF8 --locale=C --no-sync
    # Not SCRAM, whose key stretching makes each connection of a debug build slow.
    echo 'host all all all password' >data/pg_hba.conf
    if [ -n "$TLS_KEY" ]; then
        printf '%s' "$TLS_CERTIFICATE" >data/server.crt
        printf '%s' "$TLS_KEY" >data/server.key
    fi
fi
exec "${BIN}postgres" -D data "$@"
