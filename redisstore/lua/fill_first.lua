-- Opens fill.lua. Most fills replace an entry that is just their own lease, with
-- no waiter. Those are done here, before anything else is defined,
-- since on shards every fill is a call of its own.
--
-- With count fills:
-- ARGV[count + i]      for a value whose lease found no entry: the entry that the lease made
-- ARGV[2 * count + i]  how many milliseconds the value lasts
-- KEYS[count + 1...]   the stages, in order. Lua hashes every byte of its arguments, so the client
--                      sets a large entry under a key of its own, and its request is only the head.
local count, stagedLength = (#ARGV - 1) / 3, 63
local replies, stages, lone, done = {}, {}, {}, 0
for i = count, 1, -1 do
  if #ARGV[i] == stagedLength then stages[i] = table.remove(KEYS) end
end

-- put stores entry, or the stage if there is one, and returns the reply or the error.
local function put(key, entry, stage, millis)
  if not stage then return redis.pcall('SET', key, entry, 'PX', millis) end
  local reply = redis.pcall('RENAME', stage, key)
  if reply.ok then redis.call('PEXPIRE', key, millis) end
  return reply
end

for i = 1, count do
  if ARGV[count + i] ~= '' then lone[#lone + 1] = KEYS[i] end
end
local entries, at = lone[1] and redis.pcall('MGET', unpack(lone)), 0
for i = 1, count do
  if ARGV[count + i] ~= '' then
    at = at + 1
    if entries[at] == ARGV[count + i] and put(KEYS[i], ARGV[i], stages[i], ARGV[2 * count + i]).ok then
      replies[i], done = 1, done + 1
    end
  end
end
if done == count then return replies end

