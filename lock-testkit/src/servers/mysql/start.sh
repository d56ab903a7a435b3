# Makes the data directory if it is missing, and becomes the server. Its arguments are the server's.
set -eu
server=$1
shift
export TMPDIR="$PWD"
case $("$server" --version) in
*MariaDB*)
    small="--innodb-log-file-size=32M"
    install=$(dirname "$server")/../bin/mariadb-install-db
    [ -d data ] || "$install" --no-defaults --datadir="$PWD/data" --skip-test-db --skip-name-resolve $small >install.log 2>&1 ||
        { cat install.log; exit 1; }
    own="--feedback=OFF"
    ;;
*)
    small=
    [ -d data ] || "$server" --no-defaults --initialize --datadir="$PWD/data" >install.log 2>&1 ||
        { cat install.log; exit 1; }
    own="--mysqlx=OFF"
    ;;
esac
exec "$server" --no-defaults --datadir="$PWD/data" --socket=socket \
    --init-file="$PWD/init.sql" --bind-address=127.0.0.1 --skip-name-resolve $small $own "$@"
