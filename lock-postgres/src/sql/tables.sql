-- One row for each key in use. Times are microseconds since 1970 on the server's clock.
CREATE TABLE {table} (
    key        bytea PRIMARY KEY,
    revision   bigint NOT NULL,           -- changes with every write
    expires    bigint NOT NULL,           -- when the last lease or place ends
    turn_until bigint NOT NULL DEFAULT 0, -- until then, whoever set the revision writes next
    body       bytea,                     -- JSON: the lone holder, or all holders and waiters
    -- The plain form: one active holder and no waiter.
    owner      bytea,
    fence      bigint,
    since      bigint,
    -- The general form: the tokens of the active holders, and their expiries.
    fences     bigint[],
    deadlines  bigint[]
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false -- truncation would lock the whole table
);
COMMENT ON TABLE {table} IS {format};

-- Never below a token that was granted. A cache would hand out numbers out of order.
CREATE SEQUENCE IF NOT EXISTS {_tokens} MAXVALUE 9007199254740991 CACHE 1;
PERFORM nextval({sequence});

-- Keeps the sequence within a second of the clock, so that tokens still rise after a restore or
-- a failover has set it back. It takes a lock, so it comes before any row lock.
CREATE OR REPLACE FUNCTION {_catch_up}(moment bigint) RETURNS void
LANGUAGE plpgsql AS {quote}
BEGIN
    PERFORM pg_advisory_xact_lock(1819239275, {sequence}::oid::int);
    IF coalesce(pg_sequence_last_value({sequence}), 0) < moment - 1000000 THEN
        PERFORM setval({sequence}, moment);
    END IF;
END {quote};
