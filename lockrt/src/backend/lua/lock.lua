-- Every change to a lock. docs/format.md describes the value.
--
-- ARGV: the operation, the prefix of the lockers' channels, a lease in ms, then one owner for each
-- key. An owner is a plain value: 'lockrt:1 <id> <details>'.
local op, channel, lease = ARGV[1], ARGV[2], ARGV[3]
if not op then return 0 end

-- Uncontended locks are done here, before any function has to be built.
local values, pending
if op == 'release' or op == 'renew' then
  values = redis.call('MGET', unpack(KEYS))
  local freed, count = {}, 0
  for i = 1, #KEYS do
    if values[i] ~= ARGV[i + 3] then
      pending = pending or {}
      pending[i] = true
    elseif op == 'renew' then
      redis.call('PEXPIRE', KEYS[i], lease)
    else
      count = count + 1
      freed[count] = KEYS[i]
    end
  end
  if count > 0 then redis.call('DEL', unpack(freed)) end
  if not pending then return string.rep('y', #KEYS) end
end

local PLACE_LEASE = 1000
local BARRIER_LEASE = 250
local find, match, sub, format = string.find, string.match, string.sub, string.format

-- Returns the lock at `key` without its lapsed holders; or nil, 'foreign' or 'data', and the PTTL.
-- A value has a clock of its own, which reads `expiry` at the moment the key expires. The time is
-- therefore known from PTTL alone, and no entry has to be rewritten as it passes.
local function load(key, value)
  local left = redis.call('PTTL', key)
  local lock = { key = key, now = 0, expiry = left, holders = {}, queue = '', plain = true }
  if left == -2 then return lock end
  if left == -1 then
    local mark = redis.pcall('GETRANGE', key, '0', '8')
    local later_version = type(mark) == 'string' and find(mark, '^lockrt:%d') and not find(mark, '^lockrt:1%s')
    return nil, later_version and 'foreign' or 'data', PLACE_LEASE
  end
  value = value or redis.pcall('GET', key)
  if type(value) ~= 'string' then
    if find(value.err, 'WRONGTYPE', 1, true) then return nil, 'data' end
    error(value.err)
  end
  local id, details = match(value, '^lockrt:1 (%S+) (.*)')
  if id then
    lock.holders[1] = { id = id, kind = 'w', ends = left, state = 'h', details = details }
    return lock
  end
  local expiry, at = match(value, '^lockrt:1\n(%d+)\n()')
  if not expiry then return nil, 'foreign', left end
  lock.plain, lock.expiry, lock.now = false, tonumber(expiry), expiry - left
  while true do
    local id, kind, ends, state, details, after = match(value, '^(%S+) (%S+) (%d+) (%a) ([^\n]*)\n()', at)
    if not id then break end
    at, ends = after, tonumber(ends)
    if ends >= lock.now then
      lock.holders[#lock.holders + 1] = { id = id, kind = kind, ends = ends, state = state, details = details }
    else
      lock.changed = true
    end
  end
  lock.queue = sub(value, at + 1)
  return lock
end

local function save(lock)
  if not lock.changed then return end
  local holders = lock.holders
  local first = holders[1]
  if not first then return redis.call('DEL', lock.key) end
  local expiry = lock.queue == '' and lock.now + 1 or lock.now + PLACE_LEASE
  local lines = { '' }
  for i, holder in ipairs(holders) do
    if holder.ends > expiry then expiry = holder.ends end
    lines[i + 1] = format('%s %s %d %s %s\n', holder.id, holder.kind, holder.ends, holder.state, holder.details)
  end
  local value
  if lock.plain and lock.queue == '' and not holders[2] and first.kind == 'w' and first.state == 'h' then
    value = 'lockrt:1 ' .. first.id .. ' ' .. first.details
  else
    lines[1] = format('lockrt:1\n%d\n', expiry)
    value = table.concat(lines) .. '\n' .. lock.queue
  end
  local left = format('%d', expiry - lock.now)
  local reply
  if expiry == lock.expiry then
    reply = redis.pcall('SET', lock.key, value, 'KEEPTTL')
  else
    reply = redis.pcall('SET', lock.key, value, 'PX', left)
  end
  if reply.err then
    -- Over maxmemory a script may go on once it has made a write that needs no memory.
    if op == 'acquire' and not lock.known then error(reply.err) end
    redis.call('PEXPIRE', lock.key, format('%d', math.max(lock.expiry - lock.now, 1)))
    redis.call('SET', lock.key, value, 'PX', left)
  end
end

local function holder_of(lock, id)
  for i, holder in ipairs(lock.holders) do
    if holder.id == id then return holder, i end
  end
end

-- The first and last position of a waiter's line.
local function place_of(lock, id)
  local from = find(lock.queue, id .. ' ', 1, true)
  if from then return from, (find(lock.queue, '\n', from, true)) end
end

local function admits(lock, kind)
  local count = 0
  for _, holder in ipairs(lock.holders) do
    if kind == 'r' and (holder.kind ~= 'r' or holder.state == 'b') then return false end
    if holder.state ~= 'b' then count = count + 1 end
  end
  return kind == 'r' or count < (tonumber(kind) or 1)
end

-- A refused publish must not fail the operation: the key is the truth, and waiters also poll.
local function announce(lock, id, stamp)
  redis.pcall('PUBLISH', channel .. match(id, '^%x*'), id .. ' ' .. stamp .. ' ' .. lock.key)
end

-- Offers the lock to as many waiters from the head of the queue as it admits. An offer keeps the
-- lease of the place, so dead waiters all lapse together. Offers are announced once they are saved.
local offers
local function hand_over(lock, caller)
  local at = 1
  while true do
    local id, kind, ends, stamp, after = match(lock.queue, '^(%S+) (%S+) (%d+) (%d+)\n()', at)
    if not id then break end
    ends = tonumber(ends)
    if ends >= lock.now then
      if not admits(lock, kind) then break end
      lock.holders[#lock.holders + 1] = { id = id, kind = kind, ends = ends, state = 'o', details = '' }
      if id ~= caller then offers = { id = id, stamp = stamp, earlier = offers } end
    end
    at = after
  end
  if at > 1 then lock.queue, lock.changed = sub(lock.queue, at), true end
end

local function commit(lock)
  save(lock)
  while offers do
    announce(lock, offers.id, offers.stamp)
    offers = offers.earlier
  end
end

-- Only a claim may shorten a lease: its sender has not relied on the offer.
local function extend(lock, holder, details)
  local ends = lock.now + lease
  if ends > holder.ends or (op == 'acquire' and holder.state == 'o') then holder.ends = ends end
  holder.state, holder.details, lock.changed = 'h', details, true
end

local function is_live(holder)
  return holder and (holder.state == 'h' or holder.state == 'o')
end

local function parse_owner(owner)
  return match(owner, '^%S+ (%S+) (.*)')
end

-- ARGV[5] is the kind, and ARGV[6] a stamp to queue with, or 'poll', or empty.
local function acquire(lock)
  local id, details = parse_owner(ARGV[4])
  local kind, waiting, holders = ARGV[5], ARGV[6], lock.holders
  local place = tonumber(waiting) and format('%s %s %d %s\n', id, kind, lock.now + PLACE_LEASE, waiting)
  local from, to = place_of(lock, id)
  if from and place then
    lock.queue, lock.changed = sub(lock.queue, 1, from - 1) .. place .. sub(lock.queue, to + 1), true
  end
  hand_over(lock, id)
  local mine, queued = holder_of(lock, id), from and place_of(lock, id)
  lock.known = mine or queued
  if not lock.known then
    local permits = holders[1] and (tonumber(holders[1].kind) or 1)
    if permits and permits ~= (tonumber(kind) or 1) then return { 'permits', permits } end
    local barrier, barrier_at = holder_of(lock, '-')
    if lock.queue == '' and admits(lock, kind) then
      mine = { id = id, kind = kind, ends = 0, state = 'h' }
      holders[barrier_at or #holders + 1] = mine
    elseif place then
      lock.queue, lock.changed, queued = lock.queue .. place, true, true
    elseif waiting == 'poll' and kind == 'w' and holders[1].kind == 'r' then
      holders[barrier_at or #holders + 1] =
        { id = '-', kind = 'r', ends = lock.now + BARRIER_LEASE, state = 'b', details = '' }
      lock.changed = true
    end
  end
  if is_live(mine) then
    extend(lock, mine, details)
    return { 'granted' }
  end
  return { queued and 'queued' or 'busy', holders[1].ends - lock.now, holders[1].id }
end

-- Returns 'y' if the owner held the lock, 'w' if others wait for it as well, and 'n' otherwise.
local function maintain(lock, owner)
  local id, details = parse_owner(owner)
  local mine, at = holder_of(lock, id)
  local live = is_live(mine)
  if op == 'check' then return live and 'y' or 'n' end
  if op == 'renew' then
    if live then extend(lock, mine, details) end
  elseif op == 'linger' and mine and mine.state ~= 'x' then
    live, mine.state, mine.ends, lock.changed = true, 'm', lock.now + lease, true
    -- No release will end this hold, so the first waiter must ask again when it lapses.
    local waiter = match(lock.queue, '^%S+')
    offers = waiter and { id = waiter, stamp = '-' }
  elseif mine then
    table.remove(lock.holders, at)
    lock.changed = true
  else
    local from, to = place_of(lock, id)
    if from then lock.queue, lock.changed = sub(lock.queue, 1, from - 1) .. sub(lock.queue, to + 1), true end
  end
  hand_over(lock)
  commit(lock)
  if not live then return 'n' end
  return (lock.queue ~= '' or holder_of(lock, '-')) and 'w' or 'y'
end

-- A revoked holder keeps the others out until it has let go or its lease has run out.
local function revoke(lock)
  if not lock.holders[1] then return { 'free' } end
  local kept, left = {}, 0
  for _, holder in ipairs(lock.holders) do
    if holder.state ~= 'm' and holder.state ~= 'b' then
      holder.state, kept[#kept + 1], left = 'x', holder, math.max(left, holder.ends - lock.now)
      offers = { id = holder.id, stamp = '-', earlier = offers }
    end
  end
  lock.holders, lock.changed = kept, true
  hand_over(lock)
  return { 'revoked', left }
end

if op == 'acquire' or op == 'revoke' then
  local lock, other, left = load(KEYS[1])
  if not lock then return { other, left } end
  local reply = (op == 'acquire' and acquire or revoke)(lock)
  commit(lock)
  return reply
end

-- Work on contended locks is rationed, so that no batch blocks the server. 'a' means: ask again.
local answers, budget, touched = {}, 30000, {}
for i = 1, #KEYS do
  local value = values and values[i]
  if pending and not pending[i] then
    answers[i] = 'y'
  elseif value == false then
    answers[i] = 'n'
  elseif budget <= 0 then
    answers[i] = 'a'
  else
    budget = budget - 1000 - (value and #value or 0)
    -- A key can come twice, and is then no longer as MGET saw it.
    local lock = load(KEYS[i], not touched[KEYS[i]] and value)
    touched[KEYS[i]] = true
    answers[i] = lock and maintain(lock, ARGV[i + 3]) or 'n'
  end
end
return table.concat(answers)
