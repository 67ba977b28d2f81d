-- Goes before each script that writes. KEYS[1] is meta, and ARGV[1] this release's format.
local format = redis.call('HGET', KEYS[1], 'format')
if format and format ~= ARGV[1] then
  return redis.error_reply('SERIAL the queue has format version ' .. format .. ' and this release uses ' .. ARGV[1] .. '; upgrade Turnlock')
end
