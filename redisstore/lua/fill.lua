-- Ends each key's lease and wakes its waiters. This is the fence: a value is
-- stored only if the lease still has the token and stamp that it was granted with.
--
-- Request  an entry of one part: a value to store, or the first 53 bytes of one
--          with kind R to store nothing, or U to drop the older value too
-- Reply    1 done, 0 the lease was lost, 2 the server is full

local function holds(lease, request) return sub(lease, 16, 30) == sub(request, 16, 30) end

local function fill(key, entry, request)
  local parts, action = parse(entry), kind(request)
  local j = findLease(parts, request)
  if not j or (action ~= 'R' and not holds(parts[j], request)) then
    local stored = parts[1] and kind(parts[1]) == 'V' and holds(parts[1], request) -- the client retried
    return stored and 1 or 0
  end

  local lease, reply = table.remove(parts, j), 1
  if action == 'R' then
    save(key, parts, true)
  else
    -- The newest value of another fingerprint stays, for a rolling deploy.
    local kept, others = {action == 'V' and request or nil}, 0
    for _, part in ipairs(parts) do
      if kind(part) ~= 'V' then
        kept[#kept + 1] = part
      elseif others == 0 and sub(part, 46, 53) ~= sub(request, 46, 53) then
        kept[#kept + 1], others = part, 1
      end
    end
    if not save(key, kept, action == 'U') then
      save(key, parts, true)
      action, reply = 'U', 2
    end
  end
  if byte(lease, 54) == 1 then pcall('PUBLISH', channel, (action == 'U' and '1u' or '1w') .. key) end
  return reply
end

for i = 1, n do
  local entry, request = read(KEYS[i], '-1'), ARGV[i]
  local isValue, deadline = sub(request, 4, 4) == 'V', int(request, 5)
  if isValue and deadline <= now then -- a value that came too late to live
    replies[i] = fill(KEYS[i], entry, 'U' .. sub(request, 5, 56))
  elseif isValue and #entry == 57 and byte(entry, 57) == 0 -- a lone lease, no waiter
      and sub(entry, 19, 33) == sub(request, 19, 33) and int(entry, 5) > now
      and set(KEYS[i], request, millisUntil(deadline)) then
    replies[i] = 1
  else
    replies[i] = fill(KEYS[i], entry, sub(request, 4))
  end
end
replies[n + 1] = now
return replies
