-- Compare-and-swap on rows of either form, by which version 0.1.0 applies the admission rule. Later
-- versions only load. `keys` is sorted, so batches lock rows in one order.

-- Gives one row for each key. The client numbers its grants upwards from `last_number`.
CREATE OR REPLACE FUNCTION {_load}(keys bytea[])
RETURNS TABLE (
    n bigint, moment bigint, last_number bigint, revision bigint, turn_until bigint,
    expires bigint, body bytea, owner bytea, fence bigint, since bigint
) LANGUAGE plpgsql {settings} AS {quote}
BEGIN
    IF coalesce(pg_sequence_last_value({sequence}), 0) < {now} - 1000000 THEN
        PERFORM {_catch_up}({now});
    END IF;
    -- The clock and the sequence are read after the snapshot is taken, so neither is behind a row.
    RETURN QUERY
    SELECT c.n, {now}, pg_sequence_last_value({sequence}),
        l.revision, l.turn_until, l.expires, l.body, l.owner, l.fence, l.since
    FROM unnest(keys) WITH ORDINALITY AS c (key, n)
    -- The limit makes this a look-up for each key, whatever the statistics say.
    LEFT JOIN LATERAL (SELECT * FROM {table} AS h WHERE h.key = c.key LIMIT 1) AS l ON true;
END {quote};

-- Takes the next turn to write each key, unless another client has it. A key with no row gets an
-- empty one, because a missing row has no revision to compare.
CREATE OR REPLACE FUNCTION {_reserve}(keys bytea[], revisions bigint[], lengths bigint[])
RETURNS void LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    ignored text := set_config('synchronous_commit', 'off', true);
BEGIN
    INSERT INTO {table} AS l (key, revision, expires, turn_until)
    SELECT c.key, c.revision, {now} + c.length, {now} + c.length
    FROM unnest(keys, revisions, lengths) AS c (key, revision, length)
    ON CONFLICT (key) DO UPDATE
    SET revision = excluded.revision, turn_until = excluded.turn_until
    WHERE l.turn_until <= {now} OR l.turn_until > {now} + 1000000;
END {quote};

-- Replaces each row that still has the expected revision, or deletes it if the body is null.
-- `all_notices` has "channel:payload" items with spaces between them.
CREATE OR REPLACE FUNCTION {_save}(
    keys bytea[], expected bigint[], revisions bigint[], last_numbers bigint[], draws bigint[],
    evictions boolean[], expiries bigint[], bodies bytea[], owners bytea[], lone_fences bigint[],
    sinces bigint[], all_fences text[], all_deadlines text[], all_notices text[],
    OUT saved bigint[], OUT pinned bigint[]
) LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    c record;
    ignored text := set_config('synchronous_commit', 'off', true);
BEGIN
    FOR c IN
        SELECT * FROM unnest(
            keys, expected, revisions, last_numbers, draws, evictions, expiries, bodies, owners,
            lone_fences, sinces, all_fences, all_deadlines, all_notices
        ) WITH ORDINALITY AS u (
            key, old_revision, revision, last_number, drawn, evicts, expires, body, owner,
            fence, since, fences, deadlines, notices, n
        )
    LOOP
        PERFORM FROM {table} AS l WHERE l.key = c.key AND l.revision = c.old_revision
        FOR NO KEY UPDATE;
        CONTINUE WHEN NOT FOUND;

        -- The stronger lock keeps a holder from going while a transaction that checked its lease
        -- commits, and makes the change visible to checks under an older snapshot.
        IF c.evicts THEN
            PERFORM FROM {table} AS l WHERE l.key = c.key FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                pinned := pinned || c.n;
                CONTINUE;
            END IF;
        END IF;

        -- Moves the sequence past the numbers that the client used. It falls short only if a
        -- crash set it back since the load.
        IF c.drawn > 0 THEN
            PERFORM nextval({sequence}) FROM generate_series(1, c.drawn);
            CONTINUE WHEN pg_sequence_last_value({sequence}) < c.last_number + c.drawn;
        END IF;

        IF c.body IS NULL THEN
            DELETE FROM {table} AS l WHERE l.key = c.key;
        ELSE
            ignored := set_config('synchronous_commit', 'on', true);
            UPDATE {table} AS l
            SET revision = c.revision, expires = c.expires, turn_until = 0, body = c.body,
                owner = c.owner, fence = c.fence, since = c.since,
                fences = c.fences::bigint[], deadlines = c.deadlines::bigint[]
            WHERE l.key = c.key;
        END IF;
        IF c.notices <> '' THEN
            PERFORM pg_notify(split_part(notice, ':', 1), split_part(notice, ':', 2))
            FROM unnest(string_to_array(c.notices, ' ')) AS notice;
        END IF;
        saved := saved || c.n;
    END LOOP;
END {quote};
