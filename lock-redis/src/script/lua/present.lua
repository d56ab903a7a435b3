-- Says whether the server that runs this has the marker.
--
-- KEYS  a key for a proxy to choose its server by; then the marker.

return redis.call('EXISTS', KEYS[2])
