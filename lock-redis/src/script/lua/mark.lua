-- Replaces the server's marker, if it is still the one that was read.
--
-- KEYS  the marker.
-- ARGV  what was read, or "" for nothing; then the new marker. With neither, the call only shows
--       that this script is cached, and so that the server has not restarted.
--
-- The reply is 1 if it wrote, and otherwise 0.

if ARGV[1] and (redis.call('GET', KEYS[1]) or '') == ARGV[1] then
  -- A full server refuses a script only if its first write may take memory. SET undoes this.
  redis.call('PEXPIRE', KEYS[1], '9000000000000')
  redis.call('SET', KEYS[1], ARGV[2])
  return 1
end
return 0
