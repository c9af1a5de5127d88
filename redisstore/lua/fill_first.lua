-- Opens fill.lua. Most fills replace an entry that is just their own lease, with
-- no waiter. Those are done here, before anything else is defined,
-- since on shards every fill is a call of its own.
--
-- ARGV[#KEYS + i]  for a value: what that lease has from STAMP on (39 bytes), and then
--                  how many milliseconds the entry lasts
--
-- The read goes one byte past the lease, so it differs if anything follows.
local replies, rest = {}, false
for i = 1, #KEYS do
  local lone = ARGV[#KEYS + i]
  if redis.pcall('GETRANGE', KEYS[i], '18', '57') == string.sub(lone, 1, 39) and lone ~= ''
      and redis.pcall('SET', KEYS[i], ARGV[i], 'PX', string.sub(lone, 40)).ok then
    replies[i] = 1
  else
    rest = true
  end
end
if not rest then return replies end

