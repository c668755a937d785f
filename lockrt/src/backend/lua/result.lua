-- Stores the result ARGV[1] for ARGV[2] ms, unless KEYS[1] holds one that the caller has not seen.
-- A result is known by its first 42 bytes. ARGV[3] has those of the one that may be replaced; if it
-- is left out, any may.
local current = redis.call('GETRANGE', KEYS[1], '0', '41')
local is_known = current == '' or current == ARGV[3] or current == string.sub(ARGV[1], 1, 42)
if ARGV[3] and not is_known then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
