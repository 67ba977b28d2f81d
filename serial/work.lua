-- Removes a partition's finished tasks, passes on their results, and returns the next tasks.
-- It returns nil if another term has claimed the partition. It is safe to send again.
-- KEYS: meta, the partition, dead letters, then the senders' replies.
-- ARGV: format, the partition's field in meta, term, whether to claim, where to read from,
--       how many to read, one reply for each sender, then for each finished task its id and
--       why it is a dead letter ('' if it isn't).
local meta, stream, dead = KEYS[1], KEYS[2], KEYS[3]
local field, term = ARGV[2], ARGV[3]

-- A script that starts by deleting may go on when the server is out of memory, and only
-- workers can give memory back.
if ARGV[4] == '1' then
  redis.call('HDEL', meta, field)
  redis.call('HSET', meta, field, term)
elseif redis.call('HGET', meta, field) ~= term then
  return false
end

local senders = #KEYS - 3
local done = {}
for i = 7 + senders, #ARGV, 2 do
  local id, why = ARGV[i], ARGV[i + 1]
  if why == '' then
    done[#done + 1] = id
  else
    local found = redis.call('XRANGE', stream, id, id)[1]
    if redis.call('XDEL', stream, id) == 1 then
      redis.call('XADD', dead, '*', 't', found[2][2], 'why', why)
    end
  end
end
local removed = #done > 0 and redis.call('XDEL', stream, unpack(done)) or 0
if removed > 0 then
  redis.call('HINCRBY', meta, 'backlog', -removed)
end
for i = 1, senders do
  redis.call('XADD', KEYS[3 + i], '*', 'r', ARGV[6 + i])
  redis.call('EXPIRE', KEYS[3 + i], 600)
end

local tasks = {}
if ARGV[6] ~= '0' then
  for _, entry in ipairs(redis.call('XRANGE', stream, ARGV[5], '+', 'COUNT', ARGV[6])) do
    tasks[#tasks + 1] = entry[1]
    tasks[#tasks + 1] = entry[2][2]
  end
end
return tasks
