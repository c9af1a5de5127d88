-- Opens the scripts that work on a cache's record, a hash of
--   head     epoch (8 bytes), sequence, then per tag mark: token (8), tag (8), deadline
--   masters  the run ids of the masters that its data is known to be whole on
--   t + the first 2 bytes of a tag   the last such tag invalidated, its stamp, a floor
--
-- Request   1 action
--           2 the sender (8 bytes), 10 an epoch to use if there is no record (8)
--          18 the highest sequence that the sender knows
--          25 and on: see the script
local ALL = '\64\0\0\0\0\0\0\0'

-- The HDEL frees nothing, but after any write a script may allocate on a full server.
local function put(key, field, value)
  call('HDEL', key, '')
  call('HSET', key, field, value)
end

-- open returns the record, with the tags of lapsed marks ready to be invalidated.
local function open(key, request)
  local head = pcall('HGET', key, 'head')
  if type(head) == 'table' and not string.find(head.err or '', 'WRONGTYPE', 1, true) then error(head.err) end
  if type(head) ~= 'string' or #head % 23 ~= 15 then
    if head then call('DEL', key) end
    head = sub(request, 10, 17) .. bytes(now)
    put(key, 'head', head)
  end
  local record = {key = key, sender = sub(request, 2, 9), epoch = sub(head, 1, 8), seq = int(head, 9), marks = {}, tags = {}}
  record.prev = record.seq
  for at = 16, #head, 23 do
    if int(head, at + 16) > now then
      table.insert(record.marks, sub(head, at, at + 22))
    else
      table.insert(record.tags, sub(head, at + 8, at + 15))
    end
  end
  return record
end

local function message(record, keys)
  local marked = {}
  for j, mark in ipairs(record.marks) do marked[j] = sub(mark, 9, 16) end
  return '1i' .. record.key .. '\n' .. record.sender .. record.epoch .. bytes(record.prev) .. bytes(record.seq)
    .. bytes(#record.tags) .. table.concat(record.tags) .. bytes(#marked) .. table.concat(marked) .. keys
end

-- commit numbers an invalidation, stamps its tags and publishes it. Sequences
-- follow the clock, so they keep growing on a master that lost the last ones.
-- If PUBLISH is denied, instances learn of the hole from their probes.
local function commit(record, request, keys)
  record.seq = math.max(record.seq + 1, int(request, 18) + 1, now)
  local seq = bytes(record.seq)
  put(record.key, 'head', record.epoch .. seq .. table.concat(record.marks))
  for _, tag in ipairs(record.tags) do
    local field = 't' .. sub(tag, 1, 2)
    local old, floor = call('HGET', record.key, field), bytes(0)
    if old then floor = sub(old, 1, 8) == tag and sub(old, 16, 22) or sub(old, 9, 15) end
    call('HSET', record.key, field, tag .. seq .. floor)
  end
  pcall('PUBLISH', channel, message(record, keys))
end

local replies = {}
