-- Removes the dead records on the next page of the hash KEYS[1], and the large values that
-- no record names. The cursor is kept in the hash, so clients share the work.
-- ARGV: the cursor's field, and the letters that start the fields of records, owners and data.
-- Reply: 1 if a tenth of the page was dead and there are more pages.
local FORMAT = 1
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function alive(record)
  if record:byte() > FORMAT then return true end
  local _, _, _, entries, _, at = struct.unpack('<BddHI4', record)
  for _ = 1, entries do
    local expires, _, _, size = struct.unpack('<dddH', record, at)
    if expires > now then return true end
    at = at + size
  end
  return at <= #record and struct.unpack('<d', record, at) > now
end

local cursor = redis.call('HGET', KEYS[1], ARGV[1]) or '0'
local page = redis.call('HSCAN', KEYS[1], cursor, 'MATCH', '[' .. ARGV[2] .. ARGV[3] .. ']*', 'COUNT', 200)
local found, dead = page[2], 0
for i = 1, #found, 2 do
  local field, record, name = found[i], found[i + 1], nil
  if field:sub(1, 1) == ARGV[3] then
    name, field, record = field:sub(2), record, redis.call('HGET', KEYS[1], record)
  end
  local lives = record and alive(record)
  if record and not lives then dead = dead + redis.call('HDEL', KEYS[1], field) end
  if name and not (lives and (record:byte() > FORMAT or record:find(name, 1, true))) then
    dead = dead + redis.call('HDEL', KEYS[1], ARGV[3] .. name, ARGV[4] .. name)
  end
end
if page[1] ~= cursor then
  redis.call('HDEL', KEYS[1], ARGV[1]) -- after which even a full server lets the script write
  redis.call('HSET', KEYS[1], ARGV[1], page[1])
end
return (page[1] ~= '0' and dead * 20 >= #found) and 1 or 0
