-- Reads the record, and turns the marks of writers that died into invalidations.
--
-- Request  action: p plain, f full, n full and the sender's first
--          25 the masters' run ids, separated by spaces
-- Reply    {the record as a message, if full its fields and values}
for i = 1, n do
  local request = ARGV[i]
  local record, action, masters = open(KEYS[i], request), sub(request, 1, 1), sub(request, 25)
  local recorded = call('HGET', KEYS[i], 'masters')
  if recorded ~= masters then
    -- Running instances repair what a lost master forgot before they probe. A
    -- newcomer that sees the loss first cannot, and clears the cache.
    for id in string.gmatch(action == 'n' and recorded or '', '%S+') do
      if not string.find(masters, id, 1, true) then table.insert(record.tags, ALL) end
    end
    put(KEYS[i], 'masters', masters)
  end
  if #record.tags > 0 then commit(record, request, '') end
  replies[i] = {message(record, ''), action == 'p' and {} or call('HGETALL', KEYS[i])}
end
replies[n + 1] = now
return replies
