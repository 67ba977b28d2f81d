-- store.Step for a batch of keys, which are fields of the hash KEYS[1].
-- ARGV: the fields, the counter's field, any fields that must exist, the prefix of the
-- wake-up channels, and the number of keys and their operations as encode.go packs them.
-- Reply: the time, the revision that every step started from, and then the position and
-- the new record of each key that had a record and still has one. The caller can work
-- out the others, and those whose position is negated: there a lone holder has finished.
--
-- Nothing is written until every key has been worked out, so an error changes nothing.
-- Redis hashes each byte of each new string, so untouched entries are copied in runs.
local FORMAT, MAX_ENTRIES, WAITER_TTL, CLIENT_ID, NEVER = 1, 10000, 5000000, 12, 2 ^ 53
local FORGET, PUT, FINISH, LEAVE, UPDATE, PLAIN_JOIN, JOIN, CLAIM = 1, 2, 3, 4, 5, 6, 7, 8
local OP, HEADER, TIMES_SIZE = '<BBdHc0', '<BddHI4', 24
local read, pack, sub, call, args = struct.unpack, struct.pack, string.sub, redis.call, ARGV

local hash, ops = KEYS[1], args[#args]
local count, at = read('<H', ops)
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local stored = call('HMGET', hash, unpack(args, 1, #args - 2))
for i = count + 2, #args - 2 do
  if not stored[i] then return redis.error_reply('NOVALUE the server did not take a large value') end
end
local base = stored[count + 1] and read('<d', stored[count + 1]) + 1 or 0
if base < now then base = now end

local reply, highest, set, sets, idle, idles, wakes = {now, base}, base, {false, false, false, false}, 0, {false}, 0, nil
local parts, none, marked = {false, false, false, false}, {}, false

-- Whether a record is nothing but a live, finished value.
local function settled(old)
  if old:byte() > FORMAT then return false end
  local entries, expires, done = read('<HxxxxdB', old, 18)
  return entries == 0 and expires > now and done == 1
end

-- Whether a record has no finished value, and one entry, which is this one and alive.
local function alone(old, id, ticket)
  if old:byte() > FORMAT or read('<H', old, 18) ~= 1 then return false end
  local bytes, expires, itsTicket, _, _, _, _, itsID = read('<I4dddHI4I4Hc0', old, 20)
  return itsID == id and itsTicket == ticket and expires > now and old:byte(32 + bytes) ~= 1
end

-- Whether a record is nothing but this entry.
local function only(old, id)
  if old:byte() > FORMAT then return false end
  local entries, bytes, from = read('<HI4', old, 18)
  return entries == 1 and from + bytes > #old and read('<Hc0', old, from + TIMES_SIZE + 10) == id
end

for i = 1, count do
  local old, new, kind, more, ttl, text = stored[i], nil, nil, nil, nil, nil
  kind, more, ttl, text, at = read(OP, ops, at)

  if kind == PLAIN_JOIN and more == 0 and not old then
    new = pack('<BddHI4dddc0', FORMAT, base, now + ttl, 1, TIMES_SIZE + #text, now + ttl, base, now, text)
  elseif kind == CLAIM and not old then
    local markTTL, mark
    markTTL, mark, at = read('<xxxdI4c0', ops, at)
    marked = true
    new = pack('<BddHI4dddc0d', FORMAT, base, now + ttl, 1, TIMES_SIZE + #text, now + ttl, base, now, text, now + markTTL) .. mark
  elseif kind == CLAIM and settled(old) then
    at = at + 15 + read('<I4', ops, at + 11)
    reply[#reply + 1] = i
    reply[#reply + 1] = old
  elseif kind == FINISH and old and alone(old, text, (read('<d', ops, at))) then
    local value
    value, at = read('<I4c0', ops, at + 9)
    at = at + 12 + #text -- past its LEAVE
    new = pack('<BddHI4d', FORMAT, base, NEVER, 0, 0, now + ttl) .. value
    reply[#reply + 1] = -i
  elseif kind == LEAVE and more == 0 and old and only(old, text) then
    idles = idles + 1
    idle[idles] = args[i]
  else
    -- All that comes before the joins. The last to leave needs no table.
    local forget, leave, update, put, leaver, pending = none, none, none, nil, nil, 0
    while kind < PLAIN_JOIN do
      if kind == LEAVE then
        if leaver then
          if leave == none then leave = {} end
          leave[leaver] = true
        end
        leaver, pending = text, pending + 1
      elseif kind == UPDATE then
        local ticket, weight, seats, freeze
        ticket, weight, seats, freeze, at = read('<dI4I4B', ops, at)
        if update == none then update = {} end
        update[text], pending = {ticket, ttl, weight, seats, freeze}, pending + 1
      elseif kind == PUT or kind == FINISH then
        local ticket, done, value
        ticket, done, value, at = read('<dBI4c0', ops, at)
        put = {id = text, ticket = ticket, done = done == 1, expires = now + ttl, value = value}
      elseif kind == FORGET then
        if forget == none then forget = {} end
        forget[text] = true
      end
      if more == 0 then break end
      kind, more, ttl, text, at = read(OP, ops, at)
    end
    local joining = kind >= PLAIN_JOIN
    local present = joining and more == 1 and {}

    -- The entries, with the grant rule's sums before and after. parts[1] is for the header.
    local n, bytes, used, soonest, sum, least = 0, 0, 1, NEVER, 0, NEVER
    local valueTime, value, done, woken, newer
    if old and old:byte() > FORMAT then
      newer = true
    elseif old then
      local _, _, oldSoonest, entries, oldBytes, from = read(HEADER, old)
      local run, stop, oldSum, oldLeast, head, headTicket = from, from + oldBytes, 0, NEVER, nil, nil
      if joining and not present and old:find((read('<Hc0', text, 11)), 1, true) then present = {} end
      local whole = present or put or oldSoonest <= now
      n, bytes = entries, oldBytes
      while from < stop do
        local expires, ticket, since, size, weight, capacity, id, rest = read('<dddHI4I4Hc0', old, from)
        local gone, u, news = id == leaver or leave[id], update[id], false
        if gone then pending = pending - 1 end
        if u then pending = pending - 1 end
        oldSum = oldSum + weight
        if capacity < oldLeast then oldLeast = capacity end
        if not head and expires > now then head, headTicket = id, ticket end
        gone = gone or expires <= now
        if gone or u then
          if run < from then used = used + 1; parts[used] = sub(old, run, from - 1) end
          run = from + size
        end
        if gone then
          n, bytes = n - 1, bytes - size
        else
          if u then
            local seats, frozen, owner = read('<I4BHc0', old, rest)
            if ticket == u[1] and frozen == 0 then
              if now + u[2] > expires or (u[5] == 1 and u[2] > 0) then expires = now + u[2] end
              weight, seats, frozen, news = math.min(weight, u[3]), math.min(seats, u[4]), u[5], u[5] == 1
            end
            used = used + 1
            parts[used] = pack('<dddHI4I4Hc0I4BHc0', expires, ticket, since, size, weight, capacity, #id, id,
              seats, frozen, #owner, owner)
          end
          sum = sum + weight
          if capacity < least then least = capacity end
          if expires < soonest then soonest = expires end
          if present then present[id] = true end
          if news or (sum <= least and oldSum > oldLeast) or (put and put.done) then
            woken = woken or {}
            woken[sub(id, 1, CLIENT_ID)] = true
          end
        end
        from = from + size
        if sum > least and pending == 0 and not whole then
          -- The rest are all alive, all waiting and all untouched.
          if oldSoonest < soonest then soonest = oldSoonest end
          break
        end
      end
      if run < stop then used = used + 1; parts[used] = sub(old, run, stop - 1) end

      if stop <= #old then
        local expires, flag, writer = read('<dBHc0', old, stop)
        if expires > now and not forget[writer] then valueTime, value, done = '', sub(old, stop), flag == 1 end
      end
      if put and not done and head == put.id and headTicket == put.ticket then
        valueTime, value, done = pack('<d', put.expires), put.value, put.done
      end
    end

    local ticket = base
    while joining do
      local tickets, ifFits, ifUnfinished, markTTL, mark = 1, 0, 0, 0, nil
      if kind >= JOIN then tickets, ifFits, ifUnfinished, markTTL, mark, at = read('<BBBdI4c0', ops, at) end
      local size, weight, capacity, id = read('<HI4I4Hc0', text)
      local fits = sum + weight <= least and sum + weight <= capacity
      if (fits or ifFits == 0) and not (done and ifUnfinished == 1) and n < MAX_ENTRIES and not (present and present[id]) then
        if not fits then
          if ttl > WAITER_TTL then ttl = WAITER_TTL end
        elseif markTTL > 0 and not value then
          valueTime, value, marked = pack('<d', now + markTTL), mark, true
        end
        n, bytes, used, sum = n + 1, bytes + size, used + 1, sum + weight
        parts[used] = pack('<dddc0', now + ttl, ticket, now, text)
        if capacity < least then least = capacity end
        if now + ttl < soonest then soonest = now + ttl end
        if present then present[id] = true end
        ticket = ticket + tickets
      end
      if more == 0 then break end
      kind, more, ttl, text, at = read(OP, ops, at)
    end

    if newer then
      reply[#reply + 1] = i
      reply[#reply + 1] = old
    elseif n > 0 or value then
      local revision = ticket > base and ticket - 1 or base
      if revision > highest then highest = revision end
      parts[1] = pack(HEADER, FORMAT, revision, soonest, n, bytes)
      if value then parts[used + 1], parts[used + 2], used = valueTime, value, used + 2 end
      new = table.concat(parts, '', 1, used)
      if old then
        reply[#reply + 1] = i
        reply[#reply + 1] = new
      end
      if woken then
        if leaver then woken[sub(leaver, 1, CLIENT_ID)] = nil end
        wakes = wakes or {}
        for client in pairs(woken) do
          wakes[#wakes + 1] = {args[#args - 1] .. client, pack('<dHc0', now, #args[i], args[i]) .. new}
        end
      end
    elseif old then
      idles = idles + 1
      idle[idles] = args[i]
    end
  end
  if new then set[sets + 1], set[sets + 2], sets = args[i], new, sets + 2 end
end

set[sets + 1], set[sets + 2], sets = args[count + 1], pack('<d', highest), sets + 2
local written = redis.pcall('HSET', hash, unpack(set, 1, sets))
if type(written) == 'table' then
  -- A full Redis lets a script write once it has deleted. Leases and the results of work
  -- under way are bounded by the clients, so they go through; a new value is refused.
  if marked then return written end
  call('HDEL', hash, '')
  call('HSET', hash, unpack(set, 1, sets))
end
if idles > 0 then call('HDEL', hash, unpack(idle, 1, idles)) end -- only now, or it would let a new value through
for i = 1, wakes and #wakes or 0 do
  redis.pcall('PUBLISH', wakes[i][1], wakes[i][2]) -- only a hint, so a missing permission is no error
end
return reply
