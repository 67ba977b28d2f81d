-- Returns the number of pending tasks and of dead letters. KEYS: meta, dead letters.
-- Unlike MULTI, a script that only reads also runs when the server is out of memory.
local dead = redis.call('XLEN', KEYS[2])
return {(redis.call('HGET', KEYS[1], 'backlog') or 0) - dead, dead}
