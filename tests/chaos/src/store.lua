-- Writes to the record at KEYS[1] unless it has seen a larger token than ARGV[1], and logs that.
local accepted = tonumber(ARGV[1]) >= tonumber(redis.call('GET', KEYS[1]) or '0')
if accepted then redis.call('SET', KEYS[1], ARGV[1]) end
redis.call('RPUSH', 'log', table.concat({ accepted and 'accepted' or 'refused', KEYS[1], ARGV[1], ARGV[2] }, ' '))
