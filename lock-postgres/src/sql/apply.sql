-- Applies calls to rows of either form, each under its row lock. The rule is that of
-- lock_core::backend::admission. It is a statement and not a function, so that it needs no right
-- to change a table that an earlier version made.
--
-- $1  the keys, sorted, so that batches lock rows in one order
-- $2  for each key, its calls as JSON: at most one for each owner
-- $3  for each key, how to revoke its holders, if at all
-- $4  how long to wait for a row lock
-- $5  a random revision
-- $6  the client whose waiters need no notification, or null to notify nobody
-- $7  for each key, the token of the one holder to revoke, or null for all
--
-- It gives one row, whose `reports` has an element for each key that has a row.
WITH setup AS MATERIALIZED (
    SELECT set_config('lock_timeout', $4, true) AS done,
        set_config('synchronous_commit', 'off', true),
        CASE WHEN coalesce(pg_sequence_last_value({sequence}), 0) < {now} - 1000000
            THEN {_catch_up}({now})::text END
),
-- The subqueries hide the arrays' length, which could make the server compile this statement.
asked AS MATERIALIZED (
    SELECT k.*, l.*, l.revision IS NOT NULL AS locked
    FROM setup, unnest((SELECT $1), (SELECT $2), (SELECT $3), (SELECT $7))
        WITH ORDINALITY AS k (key, calls, revoke, meant, n)
    LEFT JOIN LATERAL (
        SELECT h.revision, h.turn_until, h.expires, h.body, h.owner, h.fence, h.since, h.fences
        FROM {table} AS h WHERE h.key = k.key FOR NO KEY UPDATE {skip_locked}
    ) AS l ON true
    WHERE setup.done IS NOT NULL
),
-- A label may hold any text, and jsonb may not. So the JSON's escapes and its bytes beyond ASCII
-- are hidden behind % until it is stored again.
loaded AS MATERIALIZED (
    SELECT *, {now} AS moment,
        replace(replace(replace(replace(replace(
            encode('['::bytea || coalesce(body, 'null') || ','::bytea || calls || ']'::bytea, 'escape'),
            '%', '%p'), E'\\\\', '%s'), E'\\', '%o'), '%s%s', '%b'), '%s"', '%q')::jsonb AS json
    FROM asked WHERE locked
),
decided AS MATERIALIZED (
    SELECT r.key, r.n, r.moment, r.turn_until, r.body AS old_body, r.expires AS old_expires, d.*,
        d.expires IS NULL OR NOT coalesce(d.fences, ARRAY[]::bigint[])
            @> coalesce(r.fences, array_remove(ARRAY[r.fence], NULL)) AS evicts
    FROM loaded AS r,
    -- Renewals alone serve nobody and remove nobody.
    LATERAL (SELECT r.revoke IS NOT NULL OR r.json -> 1 @? '$[*] ? (@.verb != "renew")' AS settles) AS s,
    LATERAL (
        -- An adoption renames its predecessor, which then draws a new token.
        WITH stored AS (
            SELECT part.holds, e.state, e.expires, e.route, e.alive_until, e.lease,
                coalesce(heir.owner, e.owner) AS owner, coalesce(heir.who, e.who) AS who,
                CASE WHEN heir.owner IS NULL THEN e.number END AS number,
                CASE WHEN heir.owner IS NULL THEN e.since END AS since,
                CASE WHEN r.meant IS NULL OR r.meant = e.number THEN r.revoke END AS revoke
            FROM (VALUES
                (true, CASE WHEN r.owner IS NULL THEN r.json -> 0 -> 'holders' ELSE jsonb_build_array(
                    jsonb_build_object('owner', encode(r.owner, 'hex'), 'state', 'active',
                        'number', r.fence, 'since', r.since, 'expires', r.expires, 'who', r.json -> 0)
                ) END),
                (false, r.json -> 0 -> 'waiters')
            ) AS part (holds, entries)
            CROSS JOIN jsonb_to_recordset(part.entries) AS e (
                owner text, state text, number bigint, since bigint, expires bigint, who jsonb,
                route jsonb, alive_until bigint, lease bigint
            )
            LEFT JOIN (
                SELECT DISTINCT ON (predecessor) *
                FROM jsonb_to_recordset(r.json -> 1) AS c (owner text, who jsonb, predecessor text)
                WHERE predecessor IS NOT NULL
            ) AS heir ON heir.predecessor = e.owner || ' ' || e.number AND part.holds
                AND e.state = 'active' AND heir.who -> 'mode' = e.who -> 'mode'
            WHERE e.expires > r.moment OR NOT s.settles
        ),
        -- Every acquire that does not hold the key joins the queue, if only for this statement.
        applied AS (
            SELECT owner, c.call, c.verb, e.state AS old_state, e.since, e.revoke,
                coalesce(e.holds, false) AS holds,
                e.holds AND e.expires > r.moment AS held,
                c.verb IS NOT DISTINCT FROM 'acquire' AS asks,
                c.place IS NULL AS never_queues,
                coalesce(e.who, c.who) AS who,
                coalesce(e.who, c.who) ->> 'mode' AS mode,
                coalesce(e.number, CASE WHEN c.place IS NOT NULL THEN c.ticket END) AS number,
                CASE WHEN e.holds AND e.revoke IS NOT NULL THEN 'revoked'
                    WHEN e.holds AND c.verb = 'release' THEN 'lingering'
                    ELSE coalesce(e.state, 'active') END AS state,
                CASE WHEN e.holds IS NOT TRUE AND c.predecessor IS NOT NULL THEN 0
                    WHEN e.holds IS NOT TRUE THEN
                        CASE c.verb WHEN 'acquire' THEN r.moment + coalesce(c.place, 1)
                            WHEN 'release' THEN 0 ELSE coalesce(e.expires, 0) END
                    WHEN e.revoke = 'now' OR (e.revoke IS NOT NULL AND e.state = 'lingering') THEN 0
                    WHEN c.verb = 'release' THEN
                        CASE e.state WHEN 'revoked' THEN 0 ELSE r.moment + c.length END
                    WHEN e.state <> 'active' OR e.expires <= r.moment OR c.verb IS NULL THEN e.expires
                    WHEN c.verb = 'acquire' THEN r.moment + c.length
                    ELSE greatest(e.expires, r.moment + c.length) END AS expires,
                coalesce(c.route, e.route) AS route,
                coalesce(r.moment + c.alive_for, e.alive_until) AS alive_until,
                CASE c.verb WHEN 'acquire' THEN c.length ELSE e.lease END AS lease
            FROM stored AS e FULL JOIN jsonb_to_recordset(r.json -> 1) AS c (
                call int, owner text, verb text, length bigint, place bigint, alive_for bigint,
                ticket bigint, who jsonb, route jsonb, predecessor text
            ) USING (owner)
        ),
        lined_up AS (
            SELECT *, row_number() OVER line AS position,
                count(*) FILTER (WHERE mode <> 'observer') OVER line AS takers,
                count(*) OVER (PARTITION BY gone, kind ORDER BY NOT holds, number, call ROWS UNBOUNDED PRECEDING) AS seat,
                first_value(kind) OVER (PARTITION BY gone ORDER BY mode = 'observer', NOT holds, number, call) AS held_as
            FROM (
                SELECT *, split_part(mode, '(', 1) AS kind,
                    expires = 0 OR (s.settles AND expires <= r.moment) AS gone
                FROM applied
            ) AS a
            WINDOW line AS (PARTITION BY gone ORDER BY NOT holds, number, call ROWS UNBOUNDED PRECEDING)
        ),
        -- The queue is served up to the first waiter that does not fit and will stay.
        served AS (
            SELECT *, s.settles AND NOT gone AND NOT holds AND fits
                AND bool_and(holds OR fits OR leaves) OVER (PARTITION BY gone ORDER BY position) AS served
            FROM lined_up,
            LATERAL (SELECT asks AND NOT holds AND never_queues AS leaves,
                CASE mode WHEN 'observer' THEN takers = 0 WHEN 'shared' THEN mode = held_as
                    WHEN 'exclusive' THEN mode = held_as AND seat = 1
                    ELSE kind = held_as AND seat <= btrim(mode, 'permits()')::bigint END AS fits
            ) AS f
            ORDER BY position
        ),
        numbered AS MATERIALIZED (
            SELECT *, holds OR served AS now_holds, drawn IS NOT NULL AS is_new,
                coalesce(drawn, number) AS new_number,
                CASE WHEN served OR since IS NULL THEN r.moment ELSE since END AS new_since,
                CASE WHEN in_full THEN r.moment + lease ELSE expires END AS new_expires,
                NOT gone AND CASE WHEN served THEN mode <> 'observer' ELSE NOT leaves END AS stays
            FROM (
                SELECT *, served AND (asks OR alive_until > r.moment) IS TRUE AS in_full,
                    CASE WHEN served OR (number IS NULL AND NOT gone AND NOT leaves)
                        THEN nextval({sequence}) END AS drawn
                FROM served
            ) AS t
        )
        SELECT max(new_expires) FILTER (WHERE stays) AS expires,
            count(*) FILTER (WHERE stays) AS entries,
            bool_or(asks) AS acquires,
            count(*) FILTER (WHERE held AND revoke IS NOT NULL) AS had_holders,
            coalesce(json_agg(holder ORDER BY position) FILTER (WHERE stays AND now_holds), '[]') AS holders,
            coalesce(json_agg(waiter ORDER BY position) FILTER (WHERE stays AND NOT now_holds), '[]') AS waiters,
            array_agg(new_number) FILTER (WHERE stays AND now_holds AND state = 'active') AS fences,
            array_agg(new_expires) FILTER (WHERE stays AND now_holds AND state = 'active') AS deadlines,
            -- Keeping a place, or leaving, does not wait for the disk.
            bool_or(stays AND (is_new OR (holds AND (verb IS NOT NULL OR r.revoke IS NOT NULL)))) AS durable,
            jsonb_agg(jsonb_build_array(call, CASE
                WHEN verb = 'acquire' THEN CASE
                    WHEN served AND mode = 'observer' THEN 'vacant'
                    WHEN served OR (holds AND state = 'active') THEN 'granted'
                    WHEN holds OR leaves THEN 'busy'
                    ELSE 'queued' END
                WHEN held IS NOT TRUE OR (verb = 'renew' AND old_state = 'lingering') THEN 'not_held'
                WHEN old_state = 'revoked' THEN 'revoked' ELSE 'done' END,
                coalesce(new_number, 0))) FILTER (WHERE verb IS NOT NULL) AS answers,
            jsonb_agg(jsonb_build_object('route', route, 'notice',
                concat_ws(',', owner, number, new_number, CASE WHEN in_full THEN 'full' END)
            )) FILTER (WHERE served AND NOT asks) AS handoffs
        -- Entries become `json`, which is text: `jsonb` would be built afresh for each level of the body.
        FROM numbered,
        LATERAL (
            SELECT holder, waiter
            FROM (SELECT owner, state, new_number AS number, new_since AS since, new_expires AS expires, who) AS entry,
            LATERAL (SELECT entry.*, NULL::jsonb AS route) AS holder,
            LATERAL (SELECT entry.*, numbered.route, alive_until, lease) AS waiter
        ) AS e
    ) AS d
),
encoded AS MATERIALIZED (
    SELECT d.*, f.lone,
        decode(replace(replace(replace(replace(replace(
            coalesce(f.lone -> 'who', json_build_object('holders', holders, 'waiters', waiters))::text,
            '%q', E'\\\\"'), '%b', E'\\\\\\\\'), '%s', E'\\\\'), '%o', E'\\'), '%p', '%'), 'escape') AS body,
        CASE
            -- An earlier version's client, which needs two round trips, has reserved the next write.
            -- Only acquires wait for it, so that no holder does.
            WHEN acquires AND turn_until BETWEEN moment + 1 AND moment + 500000 THEN 'reserved'
            -- The stronger lock keeps a holder from going while a transaction that checked its
            -- lease commits, and makes the change visible to checks under an older snapshot.
            WHEN evicts AND (SELECT true FROM {table} AS h WHERE h.key = d.key FOR UPDATE SKIP LOCKED) IS NULL
                THEN 'pinned'
            ELSE 'applied' END AS status
    FROM decided AS d,
    LATERAL (SELECT CASE WHEN entries = 1 AND fences IS NOT NULL THEN holders -> 0 END AS lone) AS f
),
deleted AS (
    DELETE FROM {table} AS l USING encoded AS e
    WHERE l.key = ANY (ARRAY(SELECT key FROM encoded)) AND l.key = e.key
        AND e.status = 'applied' AND e.expires IS NULL
),
updated AS (
    UPDATE {table} AS l
    SET revision = $5 + e.n, expires = e.expires, turn_until = 0, body = e.body,
        owner = decode(e.lone ->> 'owner', 'hex'), fence = (e.lone ->> 'number')::bigint,
        since = (e.lone ->> 'since')::bigint,
        fences = CASE WHEN e.lone IS NULL THEN coalesce(e.fences, ARRAY[]::bigint[]) END,
        deadlines = CASE WHEN e.lone IS NULL THEN coalesce(e.deadlines, ARRAY[]::bigint[]) END
    FROM encoded AS e
    WHERE l.key = ANY (ARRAY(SELECT key FROM encoded)) AND l.key = e.key
        AND e.status = 'applied' AND e.expires IS NOT NULL
        AND (e.durable OR e.evicts OR e.body IS DISTINCT FROM e.old_body)
    RETURNING CASE WHEN e.durable THEN set_config('synchronous_commit', 'on', true) END
)
SELECT (SELECT count(*) FROM updated),
    (
        SELECT count(pg_notify('lock_' || to_hex((h -> 'route' ->> 'channel')::bigint), h ->> 'notice')::text)
        FROM encoded, jsonb_array_elements(handoffs) AS h
        WHERE status = 'applied' AND (h -> 'route' ->> 'listening')::boolean
            AND (h -> 'route' ->> 'client')::bigint <> $6
    ),
    ARRAY(
        SELECT jsonb_build_object('key', n, 'status', status, 'contended', entries > 0 AND lone IS NULL,
            'holders', had_holders, 'answers', answers, 'handoffs', handoffs)::text
        FROM encoded
        UNION ALL
        SELECT jsonb_build_object('key', n, 'status', 'skipped')::text FROM asked AS a
        WHERE {skips} AND NOT locked AND (SELECT true FROM {table} AS h WHERE h.key = a.key)
    ) AS reports,
    {marker}
