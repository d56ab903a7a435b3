-- The three calls on rows in the plain form. Each takes one array element for each call, and
-- gives the positions of the calls that it carried out. There is no plain join on `key`: planned
-- while the table is tiny, it would read the whole index for ever after.

-- Grants the keys that have no row, all under one token. `keys` is sorted.
CREATE OR REPLACE FUNCTION {_acquire}(
    keys bytea[], owners bytea[], leases bigint[], bodies bytea[], seed bigint,
    OUT done bigint[], OUT token bigint
) LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    moment bigint := {now};
    ignored text := set_config('synchronous_commit', 'on', true);
BEGIN
    token := nextval({sequence});
    IF token < moment - 1000000 THEN
        PERFORM {_catch_up}(moment);
        token := nextval({sequence});
    END IF;
    FOR n IN 1..cardinality(keys) LOOP
        INSERT INTO {table} AS l (key, revision, expires, body, owner, fence, since)
        VALUES (keys[n], seed + n, moment + leases[n], bodies[n], owners[n], token, moment)
        ON CONFLICT (key) DO NOTHING;
        IF FOUND THEN
            done := done || n::bigint;
        END IF;
    END LOOP;
    -- The token was drawn before the keys were ours. If it is no longer the newest, one of them
    -- may have been granted and released in between.
    IF done IS NOT NULL AND pg_sequence_last_value({sequence}) <> token THEN
        token := nextval({sequence});
        UPDATE {table} AS l SET fence = token
        WHERE l.key = ANY (keys) AND l.revision - seed BETWEEN 1 AND cardinality(keys);
    END IF;
END {quote};

CREATE OR REPLACE FUNCTION {_renew}(keys bytea[], owners bytea[], ttls bigint[], OUT done bigint[])
LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    moment bigint := {now};
    ignored text := set_config('synchronous_commit', 'on', true);
BEGIN
    WITH renewed AS (
        UPDATE {table} AS l
        SET expires = greatest(l.expires, moment + c.ttl), revision = l.revision + 1
        FROM unnest(keys, owners, ttls) WITH ORDINALITY AS c (key, owner, ttl, n),
        LATERAL (
            SELECT h.ctid FROM {table} AS h
            WHERE h.key = c.key AND h.owner = c.owner AND h.expires > moment
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS held
        WHERE l.ctid = held.ctid
        RETURNING c.n
    )
    SELECT array_agg(n) INTO done FROM renewed;
END {quote};

-- Does not wait for the disk: a release that a crash undoes only leaves a lease to run out.
CREATE OR REPLACE FUNCTION {_release}(keys bytea[], owners bytea[], OUT done bigint[])
LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    moment bigint := {now};
    ignored text := set_config('synchronous_commit', 'off', true);
BEGIN
    FOR n IN 1..cardinality(keys) LOOP
        DELETE FROM {table} AS l WHERE l.key = (
            SELECT h.key FROM {table} AS h
            WHERE h.key = keys[n] AND h.owner = owners[n] AND h.expires > moment
            FOR UPDATE SKIP LOCKED
        );
        IF FOUND THEN
            done := done || n::bigint;
        END IF;
    END LOOP;
END {quote};
