-- Extends each key's lease. It never creates one.
--
-- Request  the lease's token
-- Reply    0
local function renew(key, token)
  local parts = scan(key)
  local lease = findLease(parts, token)
  if lease then
    expire(key, parts, now + leaseTTL)
    call('SETRANGE', key, lease.at + DEADLINE - 1, bytes(now + leaseTTL))
  end
  return 0
end

local function main() return each({}, renew) end
