-- Opens lease.lua, after base.lua. Most leases are for a key with no entry. Those are
-- taken here, before anything else is defined, since on shards every lease is a call of its own.
-- A lease begins with its kind, deadline, size (54) and stamp. Its milliseconds are
-- its microseconds without the last three digits.
local leaseHead, leaseMillis = 'L' .. bytes(now + leaseTTL) .. '\0\0\0\0\0\0\54' .. bytes(now), sub(ARGV[#ARGV], 1, -4)
local replies, rest, entryHead = {}, false, 'LC1' .. leaseHead
for i = 1, #KEYS do
  local want = byte(ARGV[i], 33)
  local set = (want == 108 or want == 102) -- l or f
    and redis.pcall('SET', KEYS[i], entryHead .. sub(ARGV[i], 1, 32), 'NX', 'PX', leaseMillis)
  if set and set.ok then replies[i] = 0 else rest = true end
end
replies[#KEYS + 1] = now
if not rest then return replies end

