#!/bin/sh
# Fails if the modules of a crate import each other in a circle, or if a layer uses one above it.
set -eu
cd "$(dirname "$0")/.."

# Their lib.rs declares the layers from the top down.
layered="lock-core lock-redis lock-sql lock-postgres lock-mysql lock-sqlite lock-etcd"

# Prints "user used" for each pair of modules in a crate, leaving out comments and unit tests.
imports() {
    find "$1/src" -name '*.rs' ! -name tests.rs ! -path '*/tests/*' | sort | xargs awk -v src="$1/src" '
        function parent(path) { sub(/::[^:]*$/, "", path); return path }
        function print_import(user, path) {
            while (!(path in text)) path = parent(path)
            if (path != user) print user, path
        }
        FNR == 1 {
            module = "crate" substr(FILENAME, length(src) + 1)
            sub(/(\/(mod|lib|main))?\.rs$/, "", module)
            gsub(/\//, "::", module)
            text[module] = ""
            in_tests = 0
        }
        /^ *mod tests \{/ { in_tests = 1 }
        # In a module that is written inline, this names the file itself.
        /^ +use super::/ { next }
        !in_tests && !/^ *\/\// { text[module] = text[module] " " $0 }
        END {
            for (user in text) {
                rest = text[user]
                while (match(rest, /[A-Za-z0-9_]+(::[A-Za-z0-9_]+)*::(\{[^}]*\}|[A-Za-z0-9_*]+)/)) {
                    path = substr(rest, RSTART, RLENGTH)
                    rest = substr(rest, RSTART + RLENGTH)
                    base = user
                    if (sub(/^crate::/, "", path)) base = "crate"
                    else if (path ~ /^super::/) while (sub(/^super::/, "", path)) base = parent(base)
                    else if (!sub(/^self::/, "", path) &&
                        !((user "::" substr(path, 1, index(path, ":") - 1)) in text)) continue
                    count = split(path, names, /[{},] */)
                    if (count == 1) print_import(user, base "::" path)
                    for (i = 2; i < count; i++)
                        if (names[i] != "") print_import(user, base "::" names[1] names[i])
                }
            }
        }' | sort -u
}

failed=0
for crate in lock-*/; do
    imports "${crate%/}" | tsort >/dev/null || { echo "$crate has an import circle" >&2; failed=1; }
done
for crate in $layered; do
    imports "$crate" | awk -v crate="$crate" '
        FILENAME != "-" { if (sub(/^(pub )?mod /, "") && sub(/;$/, "")) depth[$0] = FNR; next }
        { split($1, user, "::"); split($2, used, "::") }
        depth[used[2]] < depth[user[2]] { print crate ": " $1 " uses " $2 ", above it"; found = 1 }
        END { exit found }' "$crate/src/lib.rs" - >&2 || failed=1
done
exit $failed
