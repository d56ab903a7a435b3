-- Lets a user's transaction commit only under a lease. The row is locked during the commit and
-- not before, so a client that freezes in mid-transaction holds nobody up.

CREATE OR REPLACE FUNCTION {_require}(lock_key bytea, token bigint) RETURNS void
LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    deadline bigint;
BEGIN
    SELECT CASE WHEN l.fence = token THEN l.expires
        ELSE l.deadlines[array_position(l.fences, token)] END
    INTO deadline FROM {table} AS l WHERE l.key = lock_key;
    -- An older snapshot does not show renewals, so its expiry says nothing. There the row lock
    -- alone decides: it fails if any holder has gone since the snapshot.
    IF deadline IS NULL OR (
        deadline <= {now}
        AND current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable')
    ) THEN
        RAISE 'the lease with token % is no longer held', token USING ERRCODE = {stale};
    END IF;
END {quote};

CREATE OR REPLACE FUNCTION {_commit}() RETURNS trigger
LANGUAGE plpgsql {settings} AS {quote}
BEGIN
    -- The weakest row lock: renewals and new waiters pass it, and only an eviction does not.
    PERFORM FROM {table} AS l WHERE l.key = NEW.key FOR KEY SHARE;
    PERFORM {_require}(CASE WHEN FOUND THEN NEW.key END, NEW.fence);
    RETURN NULL;
END {quote};

-- Always empty. An insert serves only to queue the trigger.
DROP TABLE IF EXISTS {_checks};
CREATE UNLOGGED TABLE {_checks} (key bytea, fence bigint) WITH (vacuum_truncate = false);
CREATE CONSTRAINT TRIGGER lease_is_held AFTER INSERT ON {_checks}
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {_commit}();
ALTER TABLE {_checks} ENABLE ALWAYS TRIGGER lease_is_held;

CREATE OR REPLACE FUNCTION {_check}(lock_key bytea, token bigint) RETURNS void
LANGUAGE plpgsql {settings} AS {quote}
DECLARE
    queued tid;
BEGIN
    PERFORM {_require}(lock_key, token);
    INSERT INTO {_checks} AS q VALUES (lock_key, token) RETURNING q.ctid INTO queued;
    DELETE FROM {_checks} AS q WHERE q.ctid = queued;
END {quote};
