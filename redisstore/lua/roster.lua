-- Follows log.lua in the proof. The roster is a sorted set of the running instances, by
-- when each is to be taken for dead. A server that has gone back in time has the roster
-- of that time, and so names the instances that may have made the writes it lost.
local ROSTER_KEY, instance = KEYS[6], sub(nonce, 1, 4)

-- sign keeps the sender on the roster for stay, and at least until after line. A stay of 0 removes it.
local function sign(stay, line)
  call('ZADD', ROSTER_KEY, '+inf', FLOOR, decimal(math.max(now + stay, line + 1)), instance)
  if stay == 0 then call('ZREM', ROSTER_KEY, instance) end
end

local function dropLapsed()
  local lapsed = call('ZCOUNT', ROSTER_KEY, '-inf', decimal(now))
  if lapsed > 0 then call('ZREMRANGEBYRANK', ROSTER_KEY, 0, lapsed - 1) end
end

-- callRoll returns how many instances have yet to report to the new server id, and for how
-- long the roll has been called. The field roll has a line, which is the latest deadline that
-- the server began with; when the call began; and the id. An instance reports by signing
-- above the line, whatever the new server's clock says.
local function callRoll(id, reports, stay)
  local roll = call('HGET', HEAD_KEY, 'roll') or ''
  if sub(roll, 15) ~= id then
    roll = bytes(tonumber(call('ZRANGE', ROSTER_KEY, -2, -2, 'WITHSCORES')[2] or 0)) .. bytes(now) .. id
    call('HSET', HEAD_KEY, 'roll', roll)
  end
  if reports then sign(stay, int(roll, 1)) end
  return call('ZCOUNT', ROSTER_KEY, '-inf', decimal(int(roll, 1))), math.max(now - int(roll, 8), 0)
end

