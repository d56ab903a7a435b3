-- An insert would wait for any transaction that is changing the key's row, so such keys are left out.
-- In FROM, each `unnest` would first fill a store of its own.
SELECT f.tried, (f.a).done, (f.a).token, {marker}
FROM (
    SELECT array_agg(n) AS tried, {_acquire}(
        coalesce(array_agg(key), ARRAY[]::bytea[]), array_agg(owner), array_agg(lease), array_agg(body), $5
    ) AS a
    FROM (
        SELECT unnest($1), unnest($2), unnest($3), unnest($4), generate_series(1::bigint, cardinality($1))
    ) AS c (key, owner, lease, body, n)
    -- One scan for all, since behind a pooler a scan may read the whole of a small table.
    WHERE c.key NOT IN (SELECT h.key FROM {table} AS h WHERE h.key = ANY ($1))
) AS f
