-- Renews a batch of leases. It names only keys that exist, so it works while a slot migrates.
--
-- KEYS  the plain key of each call; then, for members of groups, each one's expiries and holders.
-- ARGV  for each call, "dl1:h<owner>" and the ttl in ms. A ttl of 0 releases a sole holder.
--
-- The reply has the form of lock.lua's. A call without its group's keys is told "in_group".

local call, sub, KEYS, ARGV = redis.call, string.sub, KEYS, ARGV
local calls = #ARGV / 2
local values = call('MGET', unpack(KEYS, 1, calls))

-- It writes even when that changes nothing, since WAIT vouches only for writes.
local function outlast(key, ttl)
  local left = call('PTTL', key)
  call('PEXPIRE', key, left > ttl + 0 and string.format('%.0f', left) or ttl)
end

local function renew_member(plain, expiries, holders, owner, ttl)
  local time = call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if (call('ZSCORE', expiries, owner) or 0) + 0 <= now then return 'not_held' end
  local state = sub(call('HGET', holders, owner) or '', 5, 5)
  if state ~= 'h' then return state == 'r' and 'revoked' or 'not_held' end
  -- A full server refuses ZADD as a script's first write, and allows it as a later one.
  outlast(plain, ttl)
  call('ZADD', expiries, 'GT', string.format('%.0f', now + ttl), owner)
  outlast(expiries, ttl)
  outlast(holders, ttl)
end

local reply = { 0 }
for i = 1, calls do
  local value, subject, ttl = values[i] or '', ARGV[2 * i - 1], ARGV[2 * i]
  local answer
  if sub(value, 1, 37) == subject then
    if ttl == '0' then call('DEL', KEYS[i]) else outlast(KEYS[i], ttl) end
  elseif sub(value, 1, 6) ~= 'dl1:g|' then
    answer = sub(value, 1, 37) == 'dl1:r' .. sub(subject, 6) and 'revoked' or 'not_held'
  elseif #KEYS == calls then
    answer = 'in_group'
  else
    answer = renew_member(KEYS[i], KEYS[calls + 2 * i - 1], KEYS[calls + 2 * i], sub(subject, 6), ttl)
  end
  if answer then
    local n = #reply
    reply[n + 1], reply[n + 2], reply[n + 3] = i, answer, 0
  end
end
return reply
