-- store.Step for a batch of keys, which are fields of the hash KEYS[1].
-- ARGV: the fields, the counter's field, the prefix of the wake-up channels, and the
-- changes as encode.go packs them. Reply: the time, then each record after its length.
-- Nothing is written until every key has been worked out, so an error changes nothing.
local FORMAT, MAX_ENTRIES, WAITER_TTL, CLIENT_ID = 1, 10000, 5000000, 12
local ENTRY, ENTRY_SIZE, VALUE = '<HdI4I4Hc0dI4BdHc0', 43, '<dBHc0I4c0'
local read, pack, sub = struct.unpack, struct.pack, string.sub

local count, changes, at = #ARGV - 3, ARGV[#ARGV], 1
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local stored = redis.call('HMGET', KEYS[1], unpack(ARGV, 1, count + 1))
local revision = stored[count + 1] and read('<d', stored[count + 1]) or 0
local reply, set, sets, idle, idles, wakes = {pack('<d', now)}, {}, 0, {}, 0, {}
local parts, nothing = {}, {}

local function step(field, old)
  local forgets, puts, leaves, updates, joins
  forgets, puts, leaves, updates, joins, at = read('<HBHHH', changes, at)
  local forget, leave, update, join, put, caller = nothing, nothing, nothing, nothing, nil, nil
  local id, ticket, ttl, weight, capacity, seats, flag, data
  if forgets > 0 then
    forget = {}
    for _ = 1, forgets do id, at = read('<Hc0', changes, at); forget[id] = true end
  end
  if puts > 0 then
    id, ticket, ttl, flag, data, at = read('<Hc0ddBI4c0', changes, at)
    put = {id, ticket, ttl, flag, data}
  end
  if leaves > 0 then
    leave = {}
    for _ = 1, leaves do caller, at = read('<Hc0', changes, at); leave[caller] = true end
  end
  if updates > 0 then
    update = {}
    for _ = 1, updates do
      id, ticket, ttl, weight, seats, flag, at = read('<Hc0ddI4I4B', changes, at)
      update[id] = {ticket, ttl, weight, seats, flag}
    end
  end
  local joinsAt = at
  if joins > 0 then
    local size
    size, at = read('<I4', changes, at)
    joinsAt, at = at, at + size
    if old then join = {} end
  end

  -- The entries, with the grant rule's sums before and after.
  local n, sum, least, oldSum, oldLeast, value, done, woken = 0, 0, 1e300, 0, 1e300, nil, false, nil
  if old then
    local version, _, entries, from = read('<BdH', old)
    if version > FORMAT then return old, true end
    local head, headTicket
    for _ = 1, entries do
      local size, expires
      size, expires, weight, capacity, id = read('<HdI4I4Hc0', old, from)
      oldSum = oldSum + weight
      if capacity < oldLeast then oldLeast = capacity end
      if expires > now then
        if put and not head then head, headTicket = id, read('<d', old, from + 20 + #id) end
        if not leave[id] then
          local entry, u, news = sub(old, from, from + size - 1), update[id], false
          if u then
            local frozen, since, owner
            ticket, seats, frozen, since, owner = read('<dI4BdHc0', entry, 21 + #id)
            if ticket == u[1] and frozen == 0 then
              if now + u[2] > expires or (u[5] == 1 and u[2] > 0) then expires = now + u[2] end
              weight, news = math.min(weight, u[3]), u[5] == 1
              entry = pack(ENTRY, size, expires, weight, capacity, #id, id, ticket,
                math.min(seats, u[4]), u[5], since, #owner, owner)
            end
          end
          n, sum = n + 1, sum + weight
          if capacity < least then least = capacity end
          parts[n + 1] = entry
          if joins > 0 then join[id] = true end
          if news or (sum <= least and oldSum > oldLeast) or (put and put[4] == 1) then
            woken = woken or {}
            woken[sub(id, 1, CLIENT_ID)] = true
          end
        end
      end
      from = from + size
    end
    if from <= #old then
      local expires, writer
      expires, flag, writer = read('<dBHc0', old, from)
      if expires > now and not forget[writer] then value, done = sub(old, from), flag == 1 end
    end
    if put and not done and head == put[1] and headTicket == put[2] then
      value, done = pack(VALUE, now + put[3], put[4], #head, head, #put[5], put[5]), put[4] == 1
    end
  end

  revision = revision + 1
  if revision < now then revision = now end
  ticket = revision
  if joins > 1 and not old then join = {} end
  for _ = 1, joins do
    local owner, tickets, ifFits, ifUnfinished, markTTL
    id, owner, tickets, seats, weight, capacity, ttl, ifFits, ifUnfinished, markTTL, data, joinsAt =
      read('<Hc0Hc0BI4I4I4dBBdI4c0', changes, joinsAt)
    local fits = sum + weight <= least and sum + weight <= capacity
    if (fits or ifFits == 0) and not (done and ifUnfinished == 1) and n < MAX_ENTRIES and not join[id] then
      if not fits then
        if ttl > WAITER_TTL then ttl = WAITER_TTL end
      elseif markTTL > 0 and not value then
        value = pack(VALUE, now + markTTL, 0, #id, id, #data, data)
      end
      n, sum = n + 1, sum + weight
      if capacity < least then least = capacity end
      parts[n + 1] = pack(ENTRY, ENTRY_SIZE + #id + #owner, now + ttl, weight, capacity, #id, id, ticket,
        seats, 0, now, #owner, owner)
      if joins > 1 then join[id] = true end
      ticket = ticket + tickets
      revision = ticket - 1
    end
  end

  local new = pack('<BdH', FORMAT, revision, n)
  if n == 0 and not value then
    if old then idles = idles + 1; idle[idles] = field end
    return new, true
  elseif n == 1 and not value then
    new = new .. parts[2]
  else
    parts[1], parts[n + 2] = new, value or ''
    new = table.concat(parts, '', 1, n + 2)
  end
  if woken then
    if caller then woken[sub(caller, 1, CLIENT_ID)] = nil end
    for client in pairs(woken) do
      wakes[#wakes + 1] = {ARGV[count + 2] .. client, pack('<dHc0', now, #field, field) .. new}
    end
  end
  return new
end

for i = 1, count do
  local record, skip = step(ARGV[i], stored[i])
  reply[i + 1] = pack('<I4c0', #record, record)
  if not skip then
    set[sets + 1], set[sets + 2], sets = ARGV[i], record, sets + 2
  end
end

-- Deleting first lets a release through when Redis is out of memory.
if idles > 0 then redis.call('HDEL', KEYS[1], unpack(idle)) end
redis.call('HSET', KEYS[1], ARGV[count + 1], pack('<d', revision), unpack(set))
for _, wake in ipairs(wakes) do
  redis.pcall('PUBLISH', wake[1], wake[2]) -- only a hint, so a missing permission is no error
end
return table.concat(reply)
