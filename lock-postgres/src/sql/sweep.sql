-- Removes rows whose holders and waiters all went without a word.
DELETE FROM {table} WHERE key IN (
    SELECT key FROM {table} WHERE expires < (SELECT {now}) LIMIT 10000 FOR UPDATE SKIP LOCKED
)
