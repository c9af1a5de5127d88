-- Leaves a position of the log on a shard. If the shard later has an earlier one,
-- it has rolled back, and may have lost the deletes from there on.
--
-- KEYS[1]  the shard's heartbeat: a position, and then a server's id
-- ARGV[1]  a position that the sender has applied
-- ARGV[2]  1 to ask for the server's id
-- ARGV[3]  the position that the sender's last beat left
-- ARGV[4]  a position to which the shard had rolled back, if the sender has repaired that
-- Result   {the position that was there or 0, 1 if the shard has rolled back to it, the server's time, its id}
local week = '604800000'

local function main()
  call('PEXPIRE', KEYS[1], week) -- lets the script allocate on a full server
  local beat, id = try('WRONGTYPE', 'GET', KEYS[1]) or '', serverID(ARGV[2])
  if #beat < 7 then beat = bytes(0) end
  local position, before = int(beat, 1), sub(beat, 8)
  -- The sign of a rollback stays until it is repaired, since this reply may be lost.
  local replaced = id ~= '' and before ~= '' and id ~= before
  if position > 0 and position ~= ARGV[4] + 0 and (replaced or position < ARGV[3] + 0) then return {position, 1, now, id} end
  call('SET', KEYS[1], bytes(math.max(position, ARGV[1] + 0)) .. (id ~= '' and id or before), 'PX', week)
  return {position, 0, now, id}
end
