-- Applies a batch of releases and acquires. The rule is that of lock_core::backend::admission.
--
-- KEYS  the token counter; the index of keys that have a queue; the plain key of each call.
-- ARGV  how many calls, from the first, are releases; the caller's listener, followed by the hash
--       tag of each call in six columns; a subject for each call; then, for each run of like
--       acquires: its last call, its lease in ms, its description, and "<place> <alive> <ticket>
--       <predecessor>", which is its place in ms, the ms for which it counts as alive, any ticket
--       to present, and the owner and token of any holder that it adopts from.
--
-- A subject is "dl1:h<owner>", or else "dl1:keep <owner> <ms>" or "dl1:revoke graceful|now
-- [<token>]" for a release. A subject, a description and a token make a record. An observer's lease is 0, and so is
-- the place of a call that will not queue.
--
-- The reply is one token when every call was uncontended: each release is done, and each acquire
-- is granted with that token, since tokens compare only within a key. Otherwise it is an array of
-- that token and then (call, answer, detail) for each call that went another way.
--
-- Lua hashes every byte of every string that it sees, so an uncontended call is given little more
-- than its key and owner. No "#!lua" line: with one, a full server would refuse releases.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local calls, releases = (#ARGV[2] - 32) / 6, ARGV[1] + 0
local index = KEYS[2]
local queued = call('EXISTS', index) == 1 and call('ZMSCORE', index, unpack(KEYS, 3, calls + 2))
local contended

if releases > 0 then
  local find = string.find
  local values = call('MGET', unpack(KEYS, 3, releases + 2))
  local freed = 0
  for i = 1, releases do
    local value = values[i]
    if value and not (queued and queued[i]) and find(value, ARGV[2 + i], 1, true) == 1 then
      freed = freed + 1
      values[freed] = KEYS[2 + i]
    else
      contended = contended or {}
      contended[#contended + 1] = i
    end
  end
  if freed > 0 then call('DEL', unpack(values, 1, freed)) end
  if releases == calls and not contended then return 0 end
end

-- Tokens are 16 digits of text, because Lua's own conversions keep only 14. Each is at least the
-- clock in microseconds, so tokens go on rising after the counter is lost or rolled back.
local time = call('TIME')
local function first_token()
  local clock = time[1] .. string.sub('00000' .. time[2], -6)
  local last = redis.pcall('GETSET', KEYS[1], clock)
  if type(last) == 'table' then return nil, last.err end
  if last and last + 0 >= clock + 0 then
    clock = string.format('%016.0f', last + 1)
    call('SET', KEYS[1], clock)
  end
  return clock
end

local token, refusal, runs
local unused -- whether `token` has been drawn and given to nobody
if releases < calls then
  token, refusal = first_token()
  local first, deferred = releases + 1, nil
  unused = token
  for run = calls + 3, #ARGV, 4 do
    local last, lease = ARGV[run] + 0, ARGV[run + 1]
    local tail = token and lease ~= '0' and #ARGV[run + 3] < 48 and ARGV[run + 2] .. token
    for i = first, last do
      local key = KEYS[2 + i]
      if not tail or (queued and queued[i]) or (deferred and deferred[key])
          or not call('SET', key, ARGV[2 + i] .. tail, 'NX', 'PX', lease) then
        contended, deferred, runs = contended or {}, deferred or {}, runs or {}
        contended[#contended + 1], deferred[key], runs[i] = i, true, run
      else
        unused = false
      end
    end
    first = last + 1
  end
  if not contended then return token + 0 end
end

-- Everything below serves contended keys, one call at a time.

local sub, match, format = string.sub, string.match, string.format
local function millis(clock) return clock[1] * 1000 + math.floor(clock[2] / 1000) end
local now = millis(time)
local prefix, listener = match(index, '^[^\255]*'), sub(ARGV[2], 1, 32)
local reply = { token and token + 0 or 0 }

local MODE = 39 -- where a record's mode begins

local plain, queue, waiters, leases, expiries, holders -- the current call's keys
local held, size -- the holders' mode ('x', 's', 'p<n>', 'foreign' or nil), and their number
local sole -- the plain key's value, when it is one holder's record
local grouped -- whether the holders are in `holders` and `expiries` instead

-- Printing a float costs more than a command, and '%d' has only 32 bits on some servers.
local function digits(number)
  if number < 1e9 then return format('%d', number) end
  local low = number % 1e9
  return format('%d%09d', (number - low) / 1e9, low)
end

local function next_token()
  if unused then
    unused = false
    return token
  end
  if token then return digits(call('INCR', KEYS[1])) end
  token, refusal = first_token()
  return token or error(refusal, 0)
end

-- The three keys of a group last as long as its longest lease.
local function expire_group()
  local last = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2]
  if not last then
    call('UNLINK', plain, expiries, holders)
    held, size, grouped = nil, 0, false
    return
  end
  last = digits(last + 0)
  -- Before Redis 7.2 the clock runs during a script, so an earlier PEXPIREAT may have deleted it.
  if call('PEXPIREAT', plain, last) == 0 then call('SET', plain, 'dl1:g|' .. held, 'PXAT', last) end
  call('PEXPIREAT', expiries, last)
  call('PEXPIREAT', holders, last)
end

local function open(i)
  plain = KEYS[2 + i]
  queue = prefix .. '\255queue{' .. match(sub(ARGV[2], 6 * i + 27, 6 * i + 32), '%d+') .. '}' .. sub(plain, #prefix + 1)
  waiters, expiries, holders = queue .. '\255waiters', queue .. '\255expiries', queue .. '\255holders'
  leases = queue .. '\255leases'
  held, size, sole, grouped = nil, 0, nil, false
  local value = redis.pcall('GET', plain)
  if not value then return end
  held, size = 'foreign', 1
  if type(value) ~= 'string' then return end

  local mode = match(value, '^dl1:[hrk]%x+|(%w+)|')
  if mode then
    held, sole = mode, value
    return
  end
  mode = match(value, '^dl1:g|(%w+)$')
  local members = mode and call('ZCARD', expiries) or 0
  -- A group without members belongs to a client with another prefix.
  if members == 0 then return end
  held, size, grouped = mode, members, true
  for _, owner in ipairs(call('ZRANGEBYSCORE', expiries, '-inf', digits(now))) do
    size = size - call('ZREM', expiries, owner)
    call('HDEL', holders, owner)
  end
  if size == 0 then expire_group() end
end

local function record_of(owner)
  if grouped then return call('HGET', holders, owner) end
  return sole and sub(sole, 6, 37) == owner and sole
end

local function put_holder(record, ms)
  local owner = sub(record, 6, 37)
  held = match(record, '%w+', MODE)
  if not grouped and (not sole or sub(sole, 6, 37) == owner) then
    call('SET', plain, record, 'PX', ms)
    sole, size = record, 1
    return
  end
  if not grouped then
    -- Members can outlive a plain key that someone deleted, and must not join the new group.
    call('UNLINK', expiries, holders)
    -- Counted from `now`, its lease would lose the time for which this script has run.
    local left = call('PTTL', plain)
    call('ZADD', expiries, digits(millis(call('TIME')) + left), sub(sole, 6, 37))
    call('HSET', holders, sub(sole, 6, 37), sole)
    call('SET', plain, 'dl1:g|' .. held, 'KEEPTTL')
    sole, grouped = nil, true
  end
  size = size + call('ZADD', expiries, digits(now + ms), owner)
  call('HSET', holders, owner, record)
  expire_group()
end

local function remove_holder(owner)
  if grouped then
    size = size - call('ZREM', expiries, owner)
    call('HDEL', holders, owner)
    expire_group()
  else
    call('DEL', plain)
    held, size, sole = nil, 0, nil
  end
end

local function remove_waiter(owner)
  if call('ZREM', queue, owner) == 0 then return end
  call('HDEL', waiters, owner)
  if call('EXISTS', queue) == 1 then return call('HDEL', leases, owner) end
  call('ZREM', index, plain)
  call('DEL', leases)
end

-- Callers allow a second to spare, so that a busy queue does this only once a second.
local function keep_queue(ms)
  local ttl = digits(ms)
  call('PEXPIRE', queue, ttl)
  call('PEXPIRE', waiters, ttl)
  call('PEXPIRE', leases, ttl)
  call('ZREMRANGEBYSCORE', index, '-inf', digits(now))
  call('ZADD', index, digits(now + ms), plain)
  if call('PTTL', index) < ms then call('PEXPIRE', index, ttl) end
end

local function put_waiter(owner, ticket, record, lease, place, alive)
  call('HSET', waiters, owner, ticket .. ' ' .. digits(now + place) .. ' ' .. listener .. ' ' .. record)
  local new = call('HSET', leases, owner, lease .. ' ' .. digits(math.max(place - alive, 0))) == 1
  local left = call('PTTL', queue)
  if left < place + 0 then
    keep_queue(place + 1000)
  elseif new then
    -- In a queue that version 0.1.0 made, this key has no expiry yet.
    call('PEXPIRE', leases, digits(left))
  end
end

local function admits(mode)
  return not held or (held == 's' and mode == 's')
    or (sub(held, 1, 1) == 'p' and size < (tonumber(sub(mode, 2)) or 0))
end

-- The whole lease of a waiter that has asked lately, if its process is the caller or listens.
local function lease_if_alive(owner, expiry, theirs, channel)
  local lease, silence = match(call('HGET', leases, owner) or '', '^(%d+) (%d+)')
  if not lease or expiry - silence <= now then return end
  if theirs == listener then return lease end
  local listeners = redis.pcall('PUBLISH', channel, '')
  return type(listeners) == 'number' and listeners > 0 and lease
end

-- Serves the queue from its head for as long as the head fits. Says whether it emptied the queue.
local function settle()
  while held ~= 'x' and held ~= 'foreign' do
    local owner = call('ZRANGE', queue, '0', '0')[1]
    if not owner then return true end
    local ticket, expiry, theirs, record =
      match(call('HGET', waiters, owner) or '', '^(%d+) (%d+) (%x+) (.*)$')
    if ticket and expiry + 0 > now then
      local mode = match(record, '%w+', MODE)
      if not admits(mode) then return false end
      local fence, channel = next_token(), prefix .. 'wake:' .. theirs
      local lease = mode ~= 'o' and lease_if_alive(owner, expiry, theirs, channel)
      if mode ~= 'o' then put_holder(record .. fence, lease or digits(expiry - now)) end
      -- A user without channel rights must not fail here, after the writes.
      redis.pcall('PUBLISH', channel, owner .. ticket .. fence .. (lease and '+' or ''))
    end
    remove_waiter(owner)
  end
  return false
end

local function adopt(record, lease, former, token)
  local old = record_of(former)
  if not old or sub(old, 5, 5) ~= 'h' or sub(old, -16) ~= token
      or match(old, '%w+', MODE) ~= match(record, '%w+', MODE) then
    return 'busy'
  end
  local fence = next_token()
  remove_holder(former)
  put_holder(record .. fence, lease)
  return 'granted', fence + 0
end

local function acquire(record, lease, place, alive, presented, predecessor)
  if refusal then error(refusal, 0) end
  local owner, mode = sub(record, 6, 37), match(record, '%w+', MODE)
  local ticket, expiry = match(call('HGET', waiters, owner) or '', '^(%d+) (%d+)')
  ticket = ticket and expiry + 0 > now and ticket
  if not ticket and presented ~= '' and place ~= '0' and not record_of(owner) then
    ticket = presented
    call('ZADD', queue, ticket, owner)
    put_waiter(owner, ticket, record, lease, place, alive)
  end
  local nobody_waits = settle()
  -- An observer that has just been served has left the queue.
  if mode == 'o' and not call('ZSCORE', queue, owner) then ticket = nil end

  local own = record_of(owner)
  if own then
    if sub(own, 5, 5) ~= 'h' then return 'busy' end
    put_holder(own, lease)
    return 'granted', sub(own, -16) + 0
  end
  if predecessor ~= '' then return adopt(record, lease, sub(predecessor, 1, 32), sub(predecessor, 33)) end
  if nobody_waits and admits(mode) then
    if mode == 'o' then return 'vacant' end
    local fence = next_token()
    put_holder(record .. fence, lease)
    return 'granted', fence + 0
  end

  if place == '0' then
    remove_waiter(owner)
    settle()
    return 'busy'
  end

  if not ticket then
    ticket = next_token()
    call('ZADD', queue, ticket, owner)
  end
  put_waiter(owner, ticket, record, lease, place, alive)
  return 'queued', ticket + 0
end

local function release(owner, keep)
  local own, answer = record_of(owner), 'done'
  if not own then
    remove_waiter(owner)
    answer = 'not_held'
  elseif sub(own, 5, 5) == 'r' then
    remove_holder(owner)
    answer = 'revoked'
  elseif keep then
    put_holder('dl1:k' .. sub(own, 6), keep)
  else
    remove_holder(owner)
  end
  settle()
  return answer
end

local function revoke(how, meant)
  local graceful, count = how == 'graceful', 0
  if held == 'foreign' then
    -- A foreign holder cannot be told, and a key of another type is not a lock at all.
    if graceful or meant ~= '' or call('TYPE', plain).ok ~= 'string' then return 'count', 0 end
    remove_holder()
    count = 1
  elseif held then
    for _, record in ipairs(grouped and call('HVALS', holders) or { sole }) do
      -- The removal of one member can take with it those that have lapsed meanwhile.
      if (meant == '' or meant == sub(record, -16)) and record_of(sub(record, 6, 37)) then
        count = count + 1
        if not graceful or sub(record, 5, 5) == 'k' then
          remove_holder(sub(record, 6, 37))
        elseif grouped then
          call('HSET', holders, sub(record, 6, 37), 'dl1:r' .. sub(record, 6))
        else
          sole = 'dl1:r' .. sub(record, 6)
          call('SET', plain, sole, 'KEEPTTL')
        end
      end
    end
  end
  settle()
  return 'count', count
end

local function apply(i)
  if KEYS[2 + i] ~= plain then open(i) end
  local subject, run = ARGV[2 + i], runs and runs[i]
  if run then return acquire(subject .. ARGV[run + 2], ARGV[run + 1], match(ARGV[run + 3], '(%d+) (%d+) (%d*) ?(%x*)')) end
  if sub(subject, 1, 5) == 'dl1:h' then return release(sub(subject, 6)) end
  if sub(subject, 1, 5) == 'dl1:k' then return release(match(subject, ' (%x+) (%d+)')) end
  return revoke(match(subject, ' (%a+) (%d*)'))
end

for _, i in ipairs(contended) do
  -- One bad key must not fail the others in its batch.
  local ok, answer, detail = pcall(apply, i)
  if not ok then
    -- The next call reads its key afresh, whatever this one left undone.
    plain, answer, detail = nil, 'error', type(answer) == 'table' and answer.err or answer
  end
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = i, answer, detail or 0
end
return reply
