-- Numbers an invalidation, stamps its tags and sends it down the feed.
--
-- Request  action: d plain, m also mark the tags, l also lift the marks
--          25 the mark's token (8 bytes), 33 a count, 40 that many tags, then the keys
-- Reply    the message, without its keys

-- A transaction with more tags than this marks the whole cache instead.
local maxMarks = 256

local function remark(record, token, tags, lift)
  local others, mine, count = {}, {}, 0
  for _, mark in ipairs(record.marks) do
    if sub(mark, 1, 8) == token then table.insert(tags, sub(mark, 9, 16)) else table.insert(others, mark) end
  end
  record.marks = others
  if lift then return end
  for _, tag in ipairs(tags) do
    if not mine[tag] then mine[tag], count = true, count + 1 end
  end
  if count > maxMarks or mine[ALL] then mine = {[ALL] = true} end
  for tag in pairs(mine) do table.insert(record.marks, token .. tag .. bytes(now + leaseTTL)) end
end

for i = 1, n do
  local request = ARGV[i]
  local record, action, tags = open(KEYS[i], request), sub(request, 1, 1), {}
  local keysAt = 40 + 8 * int(request, 33)
  for at = 40, keysAt - 1, 8 do
    table.insert(tags, sub(request, at, at + 7))
    table.insert(record.tags, tags[#tags])
  end
  if action ~= 'd' then remark(record, sub(request, 25, 32), tags, action == 'l') end
  commit(record, request, sub(request, keysAt))
  replies[i] = message(record, '')
end
replies[n + 1] = now
return replies
