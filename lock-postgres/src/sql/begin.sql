DO {outer_quote}
BEGIN
-- Processes that start together take turns, and all but the first find the table there.
PERFORM pg_advisory_xact_lock(1819239275, 0);
IF EXISTS (
    SELECT FROM pg_class AS c JOIN pg_namespace AS s ON s.oid = c.relnamespace
    WHERE s.nspname = {schema_name} AND c.relname = {table_name}
) THEN
    RETURN;
END IF;
-- IF NOT EXISTS would need the right to create schemas even when this one is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {schema_name}) THEN
    CREATE SCHEMA {schema};
END IF;
