-- Drops each key's values and voids its lease. Other transactions' marks stay.
--
-- Request   1 action: d nothing more, m place or renew a mark, l lift it, s take the lease
--           2 DoubleDelete
--           9 the mark's token, or the lease's token, seq, era and fingerprint
-- Reply    1 if a mark stands, else 0
for i = 1, n do
  local request = ARGV[i]
  local action, window, token = sub(request, 1, 1), int(request, 2), sub(request, 9, 16)
  local kept, limit = {}, 0
  for _, part in ipairs(parse(read(KEYS[i], '-1'))) do
    if kind(part) == 'M' and sub(part, 23, 30) ~= token then
      kept[#kept + 1] = part
    elseif kind(part) == 'D' and window == 0 then
      limit = int(part, 2)
    end
  end
  if action == 'm' then kept[#kept + 1] = newPart('M', now + leaseTTL, bytes(now) .. token) end

  local marked = #kept > 0
  if window > 0 then
    -- A writer that dies may have committed as late as its mark lapses.
    limit = now + window
    for _, mark in ipairs(kept) do limit = math.max(limit, int(mark, 2) + window) end
  end
  if limit > 0 then kept[#kept + 1] = newPart('D', limit, '') end
  if action == 's' and not marked then
    kept[#kept + 1] = newPart('L', now + leaseTTL, bytes(now) .. sub(request, 9, 39) .. '\0')
  end
  if not save(KEYS[i], kept, true) then error('OOM: the invalidation did not fit') end
  replies[i] = marked and 1 or 0
end
replies[n + 1] = now
return replies
