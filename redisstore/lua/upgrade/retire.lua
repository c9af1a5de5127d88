-- Deletes caches' records of format 1.
--
-- KEYS[i]  a record
-- Result   for each, its field head, or '' if there was no record
local function main()
  local any, heads = call('EXISTS', unpack(KEYS)) > 0, {}
  for i, key in ipairs(KEYS) do
    local head = any and try('WRONGTYPE', 'HGET', key, 'head')
    heads[i] = any and call('DEL', key) == 1 and head or ''
  end
  return heads
end
