-- Returns the state of the log, having turned lapsed marks into invalidations.
--
-- ARGV[2]  a position that the log must reach, after a rollback
-- ARGV[3]  an epoch to end, if it is still the current one
-- ARGV[4]  1 to ask for the server's id
-- ARGV[5]  the id of a server that the sender knows to have the whole log
-- Result   {epoch, the head's position and nonce, the server's time, its id, the id
--          last vouched for, proofs in the last second, whether more marks have lapsed}
local mostLapsed = 256

-- liftLapsed lifts the marks of writers that have died, with one record for each run of one writer's.
local function liftLapsed(head)
  local lapsed, tags = call('ZRANGEBYSCORE', MARKS_KEY, '-inf', decimal(now), 'LIMIT', 0, mostLapsed), {}
  for i, mark in ipairs(lapsed) do
    local tx = sub(mark, 1, 8)
    tags[#tags + 1] = sub(mark, 9)
    if i == #lapsed or sub(lapsed[i + 1], 1, 8) ~= tx then
      stampTags(tags, decimal(append(head, bodyOf('l', tx, table.concat(tags)))), 'l', tx)
      tags = {}
    end
  end
  return #lapsed == mostLapsed and 1 or 0
end

-- count adds this proof to those of the current second, from which instances judge how many they are.
local function count(field)
  local second, proofs, before = time[1] + 0, 0, 0
  if field and int(field, 1) == second then proofs, before = int(field, 8), int(field, 15) end
  if field and int(field, 1) == second - 1 then before = int(field, 8) end
  return bytes(second) .. bytes(proofs + 1) .. bytes(before), before
end

local function main()
  local head = open()
  if head.epoch == ARGV[3] + 0 then
    least = math.max(least, head.position + 1)
    head = beginEpoch()
  end
  if head.position < ARGV[2] + 0 then append(head, NOTHING) end
  local more, id = liftLapsed(head), serverID(ARGV[4])

  local fields = call('HMGET', HEAD_KEY, 'server', 'proofs')
  local vouched, counted, proofs = fields[1] or '', count(fields[2])
  if id ~= '' and (vouched == '' or id == ARGV[5]) then vouched = id end
  call('HSET', HEAD_KEY, 'head', headField(head), 'server', vouched, 'proofs', counted)
  return {head.epoch, head.position, head.nonce, now, id, vouched, proofs, more}
end
