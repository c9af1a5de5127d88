-- Empties the tables whose stamps are all too old. Only writes trim a table, so that
-- of a cache which has been renamed or removed would otherwise stay for ever.
--
-- KEYS[6...]  tables about caches' keys; with none, the script lists them instead
-- Result      with none, the fields of the tables that have had no write for that long
local function empty(stamps)
  local newest = call('ZRANGE', stamps, -1, -1, 'WITHSCORES')[2]
  if call('ZCARD', stamps) > 1 and newest + stampAge < now then
    call('UNLINK', stamps)
    call('ZADD', stamps, newest, FLOOR)
  end
end

local function main()
  local idle = {}
  for i = 6, #KEYS do empty(KEYS[i]) end
  if #KEYS > 5 then return idle end
  empty(TAGS_KEY)
  for field, lastWrite in pairs(keyTables()) do
    if lastWrite + stampAge < now then idle[#idle + 1] = field end
  end
  return idle
end
