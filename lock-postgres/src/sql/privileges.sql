-- Takes back whatever default privileges gave away: on some hosts, everything, to an anonymous
-- web role. The functions run with their caller's rights, so these three objects guard them too.
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT DISTINCT c.oid::regclass AS object,
            CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
        FROM pg_class AS c JOIN pg_namespace AS s ON s.oid = c.relnamespace,
            aclexplode(c.relacl) AS a
        WHERE s.nspname = {schema_name} AND a.grantee <> c.relowner AND c.relname IN (
            {table_name}, {table_name} || '_checks', {table_name} || '_tokens'
        )
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', given.object, given.grantee);
    END LOOP;
END;
