# Starts PostgreSQL in ./data, which it creates the first time. The arguments go to the server.
# Environment: BIN (the binaries' directory with a trailing slash, or empty for the PATH),
# PASSWORD, for a standby UPSTREAM (a connection string), and for TLS both TLS_CERTIFICATE and
# TLS_KEY.
set -e
umask 077
if [ ! -d data ]; then
    if [ -n "$UPSTREAM" ]; then
        "${BIN}pg_basebackup" -D data -d "$UPSTREAM" --write-recovery-conf --checkpoint=fast --no-sync
    else
        printf '%s\n' "$PASSWORD" >password
        # No SCRAM, on the wire or for the stored password: its key stretching makes each login slow.
        "${BIN}initdb" -D data -U postgres --pwfile=password -A md5 -E UTF8 --locale=C --no-sync
        printf 'host %s all all password\n' all replication >data/pg_hba.conf
    fi
    if [ -n "$TLS_KEY" ]; then
        printf '%s' "$TLS_CERTIFICATE" >data/server.crt
        printf '%s' "$TLS_KEY" >data/server.key
    fi
fi
exec "${BIN}postgres" -D data "$@"
