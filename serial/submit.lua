-- Adds a sender's batch, as far as there is room, and returns how many tasks it added.
-- KEYS: meta, senders, seen, the sender's replies, then the partitions that the batch uses.
-- ARGV: format, partitions, limit, channel, sender, batch number, the last reply read,
--       the message that wakes workers, the collection, then for each task an index into KEYS and the task.
local meta, senders, seen, replies = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local sender, number = ARGV[5], tonumber(ARGV[6])
local fixed = 9

local stored = redis.call('HMGET', meta, 'collection', 'partitions', 'backlog')
if stored[1] and stored[1] ~= ARGV[9] then
  return redis.error_reply('SERIAL the queue of this name is for the collection ' .. stored[1] .. '; choose another name or prefix')
end
if stored[2] and stored[2] ~= ARGV[2] then
  return redis.error_reply('SERIAL the queue was made with ' .. stored[2] .. ' partitions, not ' .. ARGV[2])
end

-- A sender has one batch out at a time, so its last number tells a resend from a new batch.
local last, added = string.match(redis.call('HGET', senders, sender) or '0 0', '(%d+) (%d+)')
if number <= tonumber(last) then
  return number == tonumber(last) and tonumber(added) or 0
end

-- A server that is out of memory refuses only a script's first write, so all or none follow.
if not format then
  redis.call('HSET', meta, 'format', ARGV[1], 'partitions', ARGV[2], 'collection', ARGV[9])
end
if #ARGV == fixed then
  return 0
end
added = math.max(0, math.min((#ARGV - fixed) / 2, tonumber(ARGV[3]) - tonumber(stored[3] or 0)))
redis.call('HSET', senders, sender, ARGV[6] .. ' ' .. added)
redis.call('HINCRBY', meta, 'backlog', added)
for i = fixed + 1, fixed + 2 * added, 2 do
  redis.call('XADD', KEYS[tonumber(ARGV[i])], '*', 't', ARGV[i + 1])
end
redis.pcall('PUBLISH', ARGV[4], ARGV[8])
redis.call('XTRIM', replies, 'MINID', ARGV[7])

local now = tonumber(redis.call('TIME')[1])
if redis.call('ZADD', seen, now, sender) == 1 then
  for _, gone in ipairs(redis.call('ZRANGEBYSCORE', seen, 0, now - 3600, 'LIMIT', 0, 16)) do
    redis.call('ZREM', seen, gone)
    redis.call('HDEL', senders, gone)
  end
end
return added
