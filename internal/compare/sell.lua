-- Takes one unit from the stock in KEYS[1]. Returns 1, or 0 if it is sold out.
if tonumber(redis.call('GET', KEYS[1])) < 1 then
  return 0
end
redis.call('DECR', KEYS[1])
return 1
