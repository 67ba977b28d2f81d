-- One node's vote on a batch of keys, which are fields of the hash KEYS[1].
-- ARGV: the fields of the records, of their counters and of the longest lease; the prefix of
-- the wake-up channels; and the ballot that ballot.go packs.
-- Reply: the time, the server's id and uptime, the longest lease in use, the highest counter
-- that refused a ticket, and then each key's record.
--
-- A record has the layout of package wire. An entry with a ticket is this node's vote for a
-- holder. One without is a waiter: it holds nothing, but keeps out those who came later.
local FORMAT, CAPACITY, MAX_ENTRIES, MAX_SEATS, PLACE_TTL, CLIENT_ID = 1, 2 ^ 30, 10000, 32, 1000000, 12
local READ, LEAVE, UNDO, UPDATE, JOIN = 0, 1, 2, 3, 4
local HEADER, ENTRY, ENTRY_SIZE = '<BddHI4', '<dddHI4I4Hc0I4BHc0', 43
local LONE, FIRST_ID = '<BddHI4dddHI4I4Hc0I4BHc0', '<BddHI4dddHI4I4Hc0'
local OP, KEY_AND_OP, KEY_SIZE = '<BBdddI4I4BHc0Hc0', '<HI4HBBdddI4I4BHc0Hc0', 8
local read, pack, byte, call, min, max, args = struct.unpack, struct.pack, string.byte, redis.call, math.min, math.max, ARGV

local hash, channels, ballot = KEYS[1], args[#args - 1], args[#args]
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local maxTTL, voting, count, at = read('<dBH', ballot)
local stored = call('HMGET', hash, unpack(args, 1, #args - 2))
local reply, set, sets, slots, idle, wakes = {now, '', 0, 0, 0}, {}, 0, {}, {''}, {}

if voting == 1 then
  local info = call('INFO', 'server')
  reply[2] = info:match('%x+', info:find('\nrun_id:', 1, true) + 8)
  -- The uptime is negative if the clock has been set back.
  reply[3] = tonumber(info:match('%-?%d+', (info:find('\nuptime_in_seconds:', 1, true))))
  local longest, lapses = 0, 0
  if stored[#stored] then longest, lapses = read('<dd', stored[#stored]) end
  if maxTTL >= longest or lapses < now then longest, set, sets = maxTTL, {args[#stored], pack('<dd', maxTTL, now + maxTTL)}, 2 end
  reply[4] = longest
end

-- Takes tickets if they are above all that the keys of this counter have had, or if forced.
-- On a node that counts, now - maxTTL is after its start, and so above the tickets it has forgotten.
local function take(counter, ticket, tickets, force)
  local highest = stored[counter] and read('<d', stored[counter]) or 0
  if highest < now - maxTTL then highest = now - maxTTL end
  if ticket <= highest and not force then
    reply[5] = max(reply[5], highest)
    return false
  end
  if not slots[counter] then slots[counter], set[sets + 1], sets = sets + 2, args[counter], sets + 2 end
  if highest < ticket + tickets - 1 then highest = ticket + tickets - 1 end
  stored[counter] = pack('<d', highest)
  set[slots[counter]] = stored[counter]
  return true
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
    wakes[#wakes + 1] = {channels .. client, pack('<dHc0', now, #field, field)}
  end
end

-- Applies a key's operations, the first of which is at the offset from, to its record.
local function step(old, field, counter, ops, from)
  local entries, n, freer = {}, 0, nil
  if old then
    local _, _, _, length, _, next = read(HEADER, old)
    for _ = 1, length do
      local expires, ticket, since, _, weight, _, id, seats, frozen, owner, rest = read(ENTRY, old, next)
      next = rest
      if expires > now then
        n = n + 1
        entries[id] = {id = id, expires = expires, ticket = ticket, since = since, weight = weight, seats = seats, frozen = frozen, owner = owner}
      end
    end
  end

  for _ = 1, ops do
    -- flag says that an update freezes, or that a join or its undoing keeps no place.
    local kind, flag, ticket, ttl, since, weight, seats, tickets, id, owner, rest = read(OP, ballot, from)
    local e = entries[id]
    from = rest
    if kind == LEAVE or kind == UNDO and flag == 1 and e and e.ticket == ticket then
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
      if e and e.since ~= since then freer = id end
      if kind == UPDATE then
        if fits(entries, new, false) then
          take(counter, ticket, MAX_SEATS, true)
          new.frozen, entries[id], n = flag, new, e and n or n + 1
        end
      elseif fits(entries, new, true) and take(counter, ticket, tickets) then
        entries[id], n = new, e and n or n + 1
      elseif flag == 0 then
        new.ticket, new.expires, entries[id], n = 0, now + PLACE_TTL, new, e and n or n + 1
      end
    end
  end
  if n == 0 then return '' end

  local parts, bytes = {''}, 0
  for id, e in pairs(entries) do
    local size = ENTRY_SIZE + #id + #e.owner
    bytes, parts[#parts + 1] = bytes + size,
      pack(ENTRY, e.expires, e.ticket, e.since, size, e.weight, CAPACITY, #id, id, e.seats, e.frozen, #e.owner, e.owner)
  end
  parts[1] = pack(HEADER, FORMAT, now, 0, n, bytes)
  if freer then wake(entries, field, freer) end
  return table.concat(parts)
end

for i = 1, count do
  local old, record = stored[i], nil
  -- The two commonest changes need no table: the join of a free key, and its last leave.
  local ops, size, counter, kind, _, ticket, ttl, since, weight, seats, tickets, id, owner = read(KEY_AND_OP, ballot, at)
  local from = at + KEY_SIZE
  at, counter = from + size, count + counter
  if ops == 1 and kind == JOIN and not old then
    if take(counter, ticket, tickets) then
      size = ENTRY_SIZE + #id + #owner
      record = pack(LONE, FORMAT, now, 0, 1, size, now + ttl, ticket, since, size, weight, CAPACITY, #id, id, seats, 0, #owner, owner)
    end
  elseif ops == 1 and kind == LEAVE and old and byte(old) == FORMAT then
    local _, _, _, length, _, _, _, _, _, _, _, first = read(FIRST_ID, old)
    if length == 1 and first == id then record = '' end
  end

  if kind == READ or not record and old and byte(old) > FORMAT then
    record = old or ''
  else
    record = record or step(old, args[i], counter, ops, from)
    if record ~= '' then
      set[sets + 1], set[sets + 2], sets = args[i], record, sets + 2
    elseif old then
      idle[#idle + 1] = args[i]
    end
  end
  reply[5 + i] = record
end

-- A full Redis lets a script write once it has tried to delete, so that comes first.
if sets > 0 or #idle > 1 then call('HDEL', hash, unpack(idle)) end
if sets > 0 then call('HSET', hash, unpack(set)) end
for _, message in ipairs(wakes) do
  redis.pcall('PUBLISH', message[1], message[2]) -- only a hint, so a missing permission is no error
end
return reply
