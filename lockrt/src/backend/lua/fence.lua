-- Draws a fencing token from the counter at KEYS[1]: above the last one, at least ARGV[1], and at
-- least the server's time in microseconds, so that tokens grow even if the counter is lost.
local last = tonumber(redis.call('GET', KEYS[1]) or '0')
if not last then return redis.error_reply('WRONGTYPE the fencing counter holds other data') end

local time, now = redis.pcall('TIME'), nil
if time.err then
  -- Without TIME, the clock is read off the distance to a far expiry. The last SET clears that.
  local far = 9000000000000
  redis.call('SET', KEYS[1], string.format('%d', last))
  redis.call('PEXPIREAT', KEYS[1], string.format('%d', far))
  now = (far - redis.call('PTTL', KEYS[1])) * 1000
else
  now = time[1] * 1000000 + time[2]
end

local token = math.max(last + 1, now, tonumber(ARGV[1]))
redis.call('SET', KEYS[1], string.format('%d', token))
return token
