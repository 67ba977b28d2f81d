-- Removes a dead letter, and returns 1 if it was there. Given a partition, it queues the task again.
-- KEYS: meta, dead letters, and perhaps a partition. ARGV: format, the letter's id, channel, wake message.
local found = redis.call('XRANGE', KEYS[2], ARGV[2], ARGV[2])[1]
if not found then
  return 0
end
redis.call('XDEL', KEYS[2], ARGV[2])
if KEYS[3] then
  redis.call('XADD', KEYS[3], '*', 't', struct.pack('<d', 0) .. found[2][2]:sub(9)) -- without its number, or it would pass for a copy
  redis.pcall('PUBLISH', ARGV[3], ARGV[4])
else
  redis.call('HINCRBY', KEYS[1], 'backlog', -1)
end
return 1
