-- Reads everything about one lock, and changes nothing.
--
-- KEYS  the plain key, then its waiters, expiries and holders.
--
-- The reply is the time, the plain key's value and time to live, the waiters' entries, the
-- members' expiries and the members' records. A key of another type reads as nil.

return {
  redis.call('TIME'),
  redis.call('MGET', KEYS[1])[1],
  redis.call('PTTL', KEYS[1]),
  redis.call('HVALS', KEYS[2]),
  redis.call('ZRANGE', KEYS[3], 0, -1, 'WITHSCORES'),
  redis.call('HVALS', KEYS[4]),
}
