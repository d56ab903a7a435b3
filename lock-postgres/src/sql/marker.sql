(SELECT m.body FROM {table} AS m WHERE m.key = {marker_key}) AS marker,
{now} AS clock, (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint AS started,
cardinality(ARRAY(SELECT pg_stat_get_wal_senders()))::bigint AS senders,
pg_backend_pid() AS process
