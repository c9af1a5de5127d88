-- Returns the state of the log, having turned lapsed marks into invalidations.
--
-- KEYS[6]  the roster; see roster.lua
-- ARGV[2]  a position that the log must reach, after a rollback
-- ARGV[3]  an epoch to end, if it is still the current one
-- ARGV[4]  1 to ask for the server's id
-- ARGV[5]  the id of a server that the sender knows to have the whole log
-- ARGV[6]  the id of a server that has all that the sender remembers
-- ARGV[7]  how long the sender stays on the roster, or 0 to leave it
-- Result   {epoch, the head's position and nonce, the server's time, its id, the id last vouched
--          for, how many instances are on the roster, whether more marks have lapsed, how
--          many instances have yet to report to this server, how long it has waited for them}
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

local function main()
  local head = open()
  if head.epoch == ARGV[3] + 0 then
    least = math.max(least, head.position + 1)
    head = beginEpoch()
  end
  if head.position < ARGV[2] + 0 then append(head, NOTHING) end
  local more, id = liftLapsed(head), serverID(ARGV[4])

  local vouched, absent, waited = call('HGET', HEAD_KEY, 'server') or '', 0, 0
  if vouched == '' then vouched = id end
  if id == '' or id == vouched then
    dropLapsed()
    sign(ARGV[7] + 0, 0)
  else
    absent, waited = callRoll(id, id == ARGV[6], ARGV[7] + 0)
    if absent == 0 and id == ARGV[5] then vouched = id end
  end
  call('HSET', HEAD_KEY, 'head', headField(head), 'server', vouched)
  return {head.epoch, head.position, head.nonce, now, id, vouched, call('ZCARD', ROSTER_KEY) - 1, more, absent, waited}
end
