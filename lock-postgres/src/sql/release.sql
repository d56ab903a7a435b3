-- Does not wait for the disk: a release that a crash undoes only leaves a lease to run out.
DELETE FROM {table} AS l WHERE l.ctid = ANY (ARRAY(
    SELECT h.ctid FROM {table} AS h
    WHERE h.key = ANY ($1) AND h.owner IS NOT NULL AND h.expires > {now}
        -- IS TRUE makes this a look-up in a hash table, and not a join that depends on statistics.
        AND ((h.key, h.owner) IN (SELECT unnest($1), unnest($2))) IS TRUE
    FOR UPDATE SKIP LOCKED
)) AND (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL
RETURNING l.key, l.owner
