-- Returns each key's value, or else takes its lease.
--
-- Request   1 token, 9 seq, 16 era, 24 fingerprint: as in a part
--          32 flags: 1 take no lease, 2 there are conditions
--          33 a value that expired this long ago will do
--          40 condition: the value's stamp is greater than this
--          47 condition: the value's or lease's seq is at least this
-- Reply    the entry, if it is one fresh value; 0, if there was no entry and the
--          lease is taken now; else {status, stamp, limit, value part}, where limit
--          ends the DoubleDelete window, or the lease if another load holds it
local HIT, LEASED, BUSY, MARKED, MISSING, FULL, LARGE = 1, 2, 3, 4, 5, 6, 7

-- A larger value is fetched by a call of its own, so that it delays no other.
local maxShared = n > 1 and 65536 or math.huge

local leaseHead, leaseMillis
local function newLease(request)
  leaseHead = leaseHead or 'L' .. bytes(now + leaseTTL) .. bytes(54) .. bytes(now)
  return leaseHead .. sub(request, 1, 31) .. '\0'
end

local function acquire(key, entry, request)
  local parts, minSeq = parse(entry), int(request, 47)
  local value, lease, marked, limit = '', nil, false, 0
  for j, part in ipairs(parts) do
    local k = kind(part)
    if k == 'V' then
      if sub(part, 38, 53) == sub(request, 16, 31) and int(part, 16) > int(request, 40) and int(part, 31) >= minSeq then
        value = part
      end
    elseif k == 'L' then lease = j
    elseif k == 'M' then marked = true
    else limit = int(part, 2) end
  end

  if #value > maxShared then return {LARGE, 0, 0, ''} end
  if value ~= '' and int(value, 54) + int(request, 33) > now then return {HIT, 0, 0, value} end
  if byte(request, 32) % 2 == 1 then return {MISSING, 0, 0, ''} end
  if marked then return {MARKED, 0, 0, ''} end

  local held = lease and parts[lease]
  if held and sub(held, 23, 30) == sub(request, 1, 8) then -- the client retried
    return {LEASED, int(held, 16), limit, value}
  end
  -- A lease from before a Clear, or before a tag's invalidation, is taken over.
  if held and sub(held, 38, 45) == sub(request, 16, 23) and int(held, 31) >= minSeq then
    if byte(held, 54) == 0 then
      parts[lease] = sub(held, 1, 53) .. '\1'
      save(key, parts)
    end
    return {BUSY, int(held, 16), int(held, 2), value}
  end
  parts[lease or #parts + 1] = sub(newLease(request), 1, 53) .. (held and sub(held, 54, 54) or '\0')
  return {save(key, parts) and LEASED or FULL, now, limit, value}
end

for i = 1, n do
  local entry, request = read[i], ARGV[i]
  local flags = byte(request, 32)
  if entry and flags < 2 and #entry > 63 and #entry <= maxShared and sub(entry, 41, 56) == sub(request, 16, 31)
      and sub(entry, 1, 4) == 'LC1V' and int(entry, 12) == #entry - 3 and int(entry, 57) > now then
    replies[i] = entry
  else
    entry = entryAt(i)
    if not entry and flags % 2 == 0 then
      leaseMillis = leaseMillis or millisUntil(now + leaseTTL)
      replies[i] = set(KEYS[i], MAGIC .. newLease(request), leaseMillis) and 0 or {FULL, 0, 0, ''}
    else
      replies[i] = acquire(KEYS[i], entry, request)
    end
  end
end
replies[n + 1] = now
return replies
