-- Opens fill.lua. Most fills replace an entry that is just their own lease, with
-- no waiter. Those are done here, before anything else is defined,
-- since on shards every fill is a call of its own.
--
-- ARGV[#KEYS + i]      for a value whose lease found no entry: the entry that the lease made
-- ARGV[2 * #KEYS + i]  how many milliseconds the value lasts
local replies, count, lone, done = {}, #KEYS, {}, 0
for i = 1, count do
  if ARGV[count + i] ~= '' then lone[#lone + 1] = KEYS[i] end
end
local entries, at = lone[1] and redis.pcall('MGET', unpack(lone)), 0
for i = 1, count do
  if ARGV[count + i] ~= '' then
    at = at + 1
    if entries[at] == ARGV[count + i] and redis.pcall('SET', KEYS[i], ARGV[i], 'PX', ARGV[2 * count + i]).ok then
      replies[i], done = 1, done + 1
    end
  end
end
if done == count then return replies end

