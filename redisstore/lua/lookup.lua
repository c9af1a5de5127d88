-- Returns the position at which each tag was last invalidated, or a later one.
--
-- KEYS[6...]     tables of stamps, or of void versions, of caches' keys
-- ARGV[2]        tags that are not of single keys
-- ARGV[i - 3]    for KEYS[i]: its field in the head, and then the tags to look up
--                there. A table is turned on by the first tag that is looked up in it.
-- Result         {the epoch, the head's position, the server's time, the stamps in order}
local function lookup(found, stamps, anyTag, tags)
  local floor = floorOf(stamps, anyTag, #tags > 0)
  for _, tag in ipairs(tags) do
    found[#found + 1] = math.max(floor, tonumber(call('ZSCORE', stamps, tag) or 0))
  end
end

local function main()
  local head = open()
  local found, tagFloor = {head.epoch, head.position, now}, floorOf(TAGS_KEY, ANY_TAG, true)
  for _, tag in ipairs(split(ARGV[2])) do
    found[#found + 1] = isInHead(tag) and tonumber(call('HGET', HEAD_KEY, tag) or 0)
      or math.max(tagFloor, tonumber(call('ZSCORE', TAGS_KEY, tag) or 0))
  end
  for i = 6, #KEYS do lookup(found, KEYS[i], sub(ARGV[i - 3], 1, 8), split(sub(ARGV[i - 3], 9))) end
  return found
end
