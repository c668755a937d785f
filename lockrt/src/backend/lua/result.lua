-- Stores the result ARGV[2] for ARGV[3] ms, unless KEYS[1] holds one that the caller has not seen.
-- A result is known by its first 42 bytes; ARGV[1] has those of the one that may be replaced.
local current = redis.call('GETRANGE', KEYS[1], '0', '41')
if current ~= '' and current ~= ARGV[1] and current ~= string.sub(ARGV[2], 1, 42) then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
