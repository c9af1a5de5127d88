-- Extends each key's lease. It never creates one.
--
-- Request  an entry of one part that carries the lease's token
-- Reply    0
for i = 1, n do
  local parts = parse(read(KEYS[i], '-1'))
  local j = findLease(parts, sub(ARGV[i], 4))
  if j then
    parts[j] = 'L' .. bytes(now + leaseTTL) .. sub(parts[j], 9)
    save(KEYS[i], parts, true)
  end
  replies[i] = 0
end
replies[n + 1] = now
return replies
