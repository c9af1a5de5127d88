-- Takes each key's lease, unless it has a value that the client has not seen. The
-- client judges values, and asks again if that one will not do.
--
-- Request  the 32 bytes that a lease has from TOKEN on, and then:
local WANT = 33   -- l as above; f the lease, whatever the value; p no lease; s void first, for Set
local SEEN = 34   -- the stamp of the first value when the client last looked
local LEAST = 41  -- a lease whose position is before this one is taken over
local WINDOW = 48 -- for s: DoubleDelete
local ENDED = 55  -- the token of a lease whose release is on its way; it too is taken over
-- Reply    0, if there was no entry and the lease is taken now; or the entry; or
--          {status, stamp, limit}. limit ends the DoubleDelete window or, if another
--          load holds the lease, that lease.
local LEASED, BUSY, MARKED, MISSING, FULL, LARGE = 1, 2, 3, 4, 5, 6

-- The client reads a larger entry with a plain command.
local mostReturned = 65536

local function take(key, request, parts, slot)
  local lease = leaseHead .. sub(request, 1, 31) .. (slot and slot.live and sub(slot.text, WAITING) or '\0')
  if #parts == 0 then return try('OOM', 'SET', key, MAGIC .. lease, 'PX', leaseMillis) end
  local written
  if slot then written = try('OOM', 'SETRANGE', key, slot.at, lease) else written = try('OOM', 'APPEND', key, lease) end
  return written and expire(key, parts, now + leaseTTL)
end

local function lease(key, request)
  local want = sub(request, WANT, WANT)
  if want == 's' then
    return {void(key, 0, '', '', int(request, WINDOW), sub(request, 1, 31)) and MARKED or LEASED, now, 0}
  end

  local parts, start, length = scan(key)
  local first = parts[1]
  if first and first.kind == 'V' and (want == 'p' or want == 'l' and int(first.text, STAMP) ~= int(request, SEEN)) then
    if length > mostReturned then return {LARGE} end
    return length == #start and start or call('GET', key)
  end
  if want == 'p' then return {MISSING} end

  local slot, limit = nil, 0
  for _, part in ipairs(parts) do
    if part.kind == 'L' and (part.live or not slot) then slot = part end
    if part.kind == 'D' and part.live then limit = part.deadline end
    if part.kind == 'M' and part.live then return {MARKED} end
  end
  if slot and slot.live then
    local held = slot.text
    if tokenOf(held) == sub(request, 1, 8) then return {LEASED, int(held, STAMP), limit} end -- the client retried
    if sub(held, EPOCH, EPOCH + 7) == sub(request, EPOCH - TOKEN + 1, EPOCH - TOKEN + 8)
        and int(held, POSITION) >= int(request, LEAST) and tokenOf(held) ~= sub(request, ENDED) then
      if byte(held, WAITING) == 0 then try('OOM', 'SETRANGE', key, slot.at + WAITING - 1, '\1') end
      return {BUSY, int(held, STAMP), slot.deadline}
    end
  end
  return {take(key, request, parts, slot) and LEASED or FULL, now, limit}
end

local function main() return each(replies, lease) end
