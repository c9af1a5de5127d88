-- Returns each key's value, or else takes its lease.
--
-- Request   1 token, 9 seq, 16 era, 24 fingerprint: as in a part
--          32 flags: 1 take no lease, 2 there are conditions
--          33 a value that expired this long ago will do
--          40 condition: the value's stamp is greater than this
--          47 condition: the value's or lease's seq is at least this
-- Reply    the entry, if it is one fresh value; 0, if there was no entry and the
--          lease is taken now; else {status, stamp, limit, value part, offset}
--
-- limit ends the DoubleDelete window, or the lease if another load holds it.
-- Lua is slow with large strings, so of a large value part only the head comes,
-- and the offset at which the client can read it all. Else offset is 0.
local HIT, LEASED, BUSY, MARKED, MISSING, FULL = 1, 2, 3, 4, 5, 6
local large = 65536

local leaseHead, leaseMillis
local function newLease(request)
  leaseHead = leaseHead or 'L' .. bytes(now + leaseTTL) .. bytes(54) .. bytes(now)
  return leaseHead .. sub(request, 1, 31) .. '\0'
end

local function acquire(key, entry, request)
  local parts, minSeq = parse(entry), int(request, 47)
  local value, offset, lease, marked, limit = '', 0, nil, false, 0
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
  if #value > large then
    value = sub(value, 1, 60)
    offset = string.find(entry, value, 1, true) - 1
  end

  if value ~= '' and int(value, 54) + int(request, 33) > now then return {HIT, 0, 0, value, offset} end
  if byte(request, 32) % 2 == 1 then return {MISSING} end
  if marked then return {MARKED} end

  local held = lease and parts[lease]
  if held and sub(held, 23, 30) == sub(request, 1, 8) then -- the client retried
    return {LEASED, int(held, 16), limit, value, offset}
  end
  -- A lease from before a Clear, or before a tag's invalidation, is taken over.
  if held and sub(held, 38, 45) == sub(request, 16, 23) and int(held, 31) >= minSeq then
    if byte(held, 54) == 0 then
      parts[lease] = sub(held, 1, 53) .. '\1'
      save(key, parts)
    end
    return {BUSY, int(held, 16), int(held, 2), value, offset}
  end
  parts[lease or #parts + 1] = sub(newLease(request), 1, 53) .. (held and sub(held, 54, 54) or '\0')
  return {save(key, parts) and LEASED or FULL, now, limit, value, offset}
end

for i = 1, n do
  local key, request = KEYS[i], ARGV[i]
  local entry, flags = read(key, '65535'), byte(request, 32)
  local fresh = #entry > 63 and flags < 2 and sub(entry, 41, 56) == sub(request, 16, 31)
    and sub(entry, 1, 4) == 'LC1V' and int(entry, 57) > now
  if fresh and int(entry, 12) == #entry - 3 then
    replies[i] = entry
  elseif fresh and #entry == large and int(entry, 12) > large then
    replies[i] = {HIT, 0, 0, sub(entry, 4, 63), 3}
  elseif entry == '' and flags % 2 == 0 then
    leaseMillis = leaseMillis or millisUntil(now + leaseTTL)
    replies[i] = set(key, MAGIC .. newLease(request), leaseMillis) and 0 or {FULL}
  else
    replies[i] = acquire(key, #entry < large and entry or read(key, '-1'), request)
  end
end
replies[n + 1] = now
return replies
