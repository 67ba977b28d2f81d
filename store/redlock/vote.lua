-- One node's vote on a batch of keys, which are fields of the hash KEYS[1].
-- ARGV: the fields, the prefix of the wake-up channels, and the ballot that ballot.go packs.
-- Reply: the time, the server's id and uptime, the longest lease in use, the highest counter
-- that refused a ticket, and then each key's record.
--
-- A record has the layout of package wire. An entry with a ticket is this node's vote for a
-- holder. One without is a waiter: it holds nothing, but keeps out those who came later.
local FORMAT, CAPACITY, MAX_ENTRIES, MAX_SEATS, PLACE_TTL, CLIENT_ID = 1, 2 ^ 30, 10000, 32, 2000000, 12
local LEAVE, UNDO, UPDATE, JOIN = 1, 2, 3, 4
local HEADER, ENTRY, ENTRY_SIZE = '<BddHI4', '<dddHI4I4Hc0I4BHc0', 43
local read, pack, call, min, args = struct.unpack, struct.pack, redis.call, math.min, ARGV

local hash, count, ballot = KEYS[1], #args - 2, args[#args]
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local maxTTL, voting, at = read('<dB', ballot)
local stored = call('HMGET', hash, 'longest', unpack(args, 1, count))
local reply, set, idle, counters, wakes = {now, '', 0, 0, 0}, {}, {''}, {}, {}

if voting == 1 then
  local info = call('INFO', 'server')
  reply[2] = info:match('%x+', info:find('\nrun_id:', 1, true) + 8)
  reply[3] = tonumber(info:match('%d+', (info:find('\nuptime_in_seconds:', 1, true))))
  local longest, lapses = 0, 0
  if stored[1] then longest, lapses = read('<dd', stored[1]) end
  if maxTTL >= longest or lapses < now then longest, set = maxTTL, {'longest', pack('<dd', maxTTL, now + maxTTL)} end
  reply[4] = longest
end

-- The highest ticket among the keys that share a counter. On a node that counts, the
-- floor is later than its start, which stands in for the tickets that it has forgotten.
local function counter(name)
  local highest = counters[name]
  if not highest then
    highest = call('HGET', hash, name)
    highest = math.max(highest and read('<d', highest) or 0, now - maxTTL)
    counters[name] = highest
  end
  return highest
end

local function before(a, b) return a.since < b.since or a.since == b.since and a.id < b.id end

-- Whether e fits beside the holders, and behind the waiters before it if it must queue.
local function fits(entries, e, queues)
  local sum = e.weight
  for _, other in pairs(entries) do
    if other.id ~= e.id and (other.ticket > 0 or queues and before(other, e)) then
      sum = sum + other.weight
      if sum > CAPACITY then return false end
    end
  end
  return true
end

-- Tells the waiters who would now get this node's vote, except the caller's own.
local function wake(entries, field, caller)
  local sum, writer = 0, nil
  for _, e in pairs(entries) do
    if e.ticket > 0 then
      sum = sum + e.weight
    elseif e.weight == CAPACITY and (not writer or before(e, writer)) then
      writer = e
    end
  end
  if sum >= CAPACITY then return end
  local clients, readers = {}, false
  for _, e in pairs(entries) do
    if e.ticket == 0 and e.weight < CAPACITY and (not writer or before(e, writer)) then
      clients[e.id:sub(1, CLIENT_ID)], readers = true, true
    end
  end
  if writer and sum == 0 and not readers then clients[writer.id:sub(1, CLIENT_ID)] = true end
  clients[caller:sub(1, CLIENT_ID)] = nil
  for client in pairs(clients) do
    wakes[#wakes + 1] = {args[count + 1] .. client, pack('<dHc0', now, #field, field)}
  end
end

for i = 1, count do
  local old, entries, n, freer, ops, counterName = stored[i + 1], {}, 0, nil, nil, nil
  ops, counterName, at = read('<HHc0', ballot, at)
  local readOnly = ops == 0 or old and old:byte() > FORMAT
  if old and not readOnly then
    local _, _, _, length, _, from = read(HEADER, old)
    for _ = 1, length do
      local expires, ticket, since, _, weight, _, id, seats, frozen, owner, rest = read(ENTRY, old, from)
      from = rest
      if expires > now then
        n = n + 1
        entries[id] = {id = id, expires = expires, ticket = ticket, since = since, weight = weight, seats = seats, frozen = frozen, owner = owner}
      end
    end
  end

  for _ = 1, ops do
    -- flag says that an update freezes, or that a join or its undoing keeps no place.
    local kind, flag, ticket, ttl, since, weight, seats, tickets, id, owner, rest = read('<BBdddI4I4BHc0Hc0', ballot, at)
    local e = entries[id]
    at = rest
    if readOnly then -- only skip the operation
    elseif kind == LEAVE or kind == UNDO and flag == 1 and e and e.ticket == ticket then
      if e then entries[id], n, freer = nil, n - 1, id end
    elseif kind == UNDO then
      if e and e.ticket == ticket then e.ticket, e.expires, freer = 0, now + PLACE_TTL, id end
    elseif kind == UPDATE and e and e.ticket == ticket then
      if e.frozen == 0 then
        if now + ttl > e.expires or flag == 1 and ttl > 0 then e.expires = now + ttl end
        if weight < e.weight then e.weight, freer = weight, id end
        e.seats, e.frozen = min(e.seats, seats), flag
      end
    elseif (e or n < MAX_ENTRIES) and ttl > 0 and (not e or e.ticket < ticket) then
      local new = {id = id, expires = now + ttl, ticket = ticket, since = since, weight = weight, seats = seats, frozen = 0, owner = owner}
      local granted = n == 0 or fits(entries, new, kind == JOIN)
      if kind == UPDATE then
        new.frozen, tickets = flag, MAX_SEATS
      elseif granted and ticket <= counter(counterName) then
        granted, reply[5] = false, math.max(reply[5], counter(counterName))
      end
      if granted then
        counters[counterName] = math.max(counter(counterName), ticket + tickets - 1)
      elseif kind == JOIN and flag == 0 then
        new.ticket, new.expires = 0, now + PLACE_TTL
      else
        new = nil
      end
      if new then entries[id], n = new, e and n or n + 1 end
    end
  end

  local record = old or ''
  if not readOnly and n == 0 then
    record = ''
    if old then idle[#idle + 1] = args[i] end
  elseif not readOnly then
    local parts, bytes = {''}, 0
    for id, e in pairs(entries) do
      local size = ENTRY_SIZE + #id + #e.owner
      bytes, parts[#parts + 1] = bytes + size,
        pack(ENTRY, e.expires, e.ticket, e.since, size, e.weight, CAPACITY, #id, id, e.seats, e.frozen, #e.owner, e.owner)
    end
    parts[1] = pack(HEADER, FORMAT, now, 0, n, bytes)
    record = table.concat(parts)
    set[#set + 1] = args[i]
    set[#set + 1] = record
    if freer then wake(entries, args[i], freer) end
  end
  reply[5 + i] = record
end

for name, highest in pairs(counters) do
  set[#set + 1] = name
  set[#set + 1] = pack('<d', highest)
end
-- A full Redis lets a script write once it has tried to delete, so that comes first.
if #set > 0 or #idle > 1 then call('HDEL', hash, unpack(idle)) end
if #set > 0 then call('HSET', hash, unpack(set)) end
for _, message in ipairs(wakes) do
  redis.pcall('PUBLISH', message[1], message[2]) -- only a hint, so a missing permission is no error
end
return reply
