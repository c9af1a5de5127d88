-- Follows base.lua in the scripts that work on the log. Its keys share a slot, and
-- all exist, since a script cannot run on a slot that is migrating if one is absent.
local HEAD_KEY = KEYS[1]  -- a hash: the field head, and by tag the stamps that are never trimmed
local LOG_KEY = KEYS[2]   -- a stream of records, whose ids are their positions
local MARKS_KEY = KEYS[3] -- a sorted set: transaction and tag, by deadline
local TAGS_KEY = KEYS[4]  -- a table of stamps: tag, by the position of its last invalidation
local WAKE_KEY = KEYS[5]  -- a short stream of wake-ups
-- ARGV[1]  the least position that a record may get, and then a nonce for it (8 bytes)
--
-- The field head is the epoch, the last record's position and nonce, the position at
-- which the log was last trimmed, and the bytes appended since.
local least, nonce = int(ARGV[1], 1), sub(ARGV[1], 8, 15)

-- The log keeps at least so many bytes, or so many microseconds, and at most twice that.
local logBytes, logAge = 8 * 1024 * 1024, 10 * 60 * 1000000

-- Every sorted set has this member. In a table of stamps its score is the floor:
-- no tag that the table lacks was invalidated after it. OFF is a table that nobody reads.
local FLOOR, OFF = 'floor', -1

-- The field of HEAD_KEY with the position of the last write to TAGS_KEY.
local ANY_TAG = 'tags'

-- A record's body when it has no cache and no keys; see record.go.
local function bodyOf(action, tx, tags) return action .. tx .. bytes(0) .. '\0\0\0\0' .. tags end
local NOTHING = bodyOf('\0', '\0\0\0\0\0\0\0\0', '')

-- append adds a record, and returns its position. Positions follow the clock, so
-- they also tell a record's age, and go on growing on a master that lost the last ones.
local function append(head, body)
  local position = math.max(head.position + 1, least, now)
  local record = bytes(head.position) .. head.nonce .. bytes(now) .. nonce .. body
  call('XADD', LOG_KEY, decimal(position) .. '-0', 'r', record)
  head.position, head.nonce, head.used = position, nonce, head.used + #record
  if head.used > logBytes or position - head.trimmed > logAge then
    call('XTRIM', LOG_KEY, 'MINID', decimal(head.trimmed))
    head.trimmed, head.used = position, 0
  end
  return position
end

local function headField(head)
  return bytes(head.epoch) .. bytes(head.position) .. head.nonce .. bytes(head.trimmed) .. bytes(head.used)
end

-- keyTables returns the last write to each table about a cache's keys, by its field in the head.
local function keyTables()
  local tables, fields = {}, try('WRONGTYPE', 'HGETALL', HEAD_KEY) or {}
  for i = 1, #fields, 2 do
    if byte(fields[i]) >= 192 then tables[fields[i]] = fields[i + 1] end
  end
  return tables
end

-- beginEpoch starts the log afresh, which voids every entry. Marks that stand go on
-- standing, and the head goes on naming the tables, so that sweep.lua finds them.
local function beginEpoch()
  local tables = keyTables()
  call('UNLINK', HEAD_KEY, LOG_KEY, TAGS_KEY, WAKE_KEY)
  for field in pairs(tables) do call('HSET', HEAD_KEY, field, 0) end
  if not try('WRONGTYPE', 'ZADD', MARKS_KEY, '+inf', FLOOR) then
    call('DEL', MARKS_KEY)
    call('ZADD', MARKS_KEY, '+inf', FLOOR)
  end
  call('ZADD', TAGS_KEY, 0, FLOOR)
  call('XADD', WAKE_KEY, '*', 'w', '')
  local head = {position = 0, nonce = '\0\0\0\0\0\0\0\0', trimmed = math.max(least, now), used = 0}
  head.epoch = append(head, NOTHING)
  call('HSET', HEAD_KEY, 'head', headField(head))
  return head
end

-- open returns the head. If that or the marks have been evicted, it begins an epoch.
local function open()
  -- This frees nothing, but after any write a script may allocate on a full server.
  try('WRONGTYPE', 'HDEL', HEAD_KEY, '')
  local field = try('WRONGTYPE', 'HGET', HEAD_KEY, 'head')
  if not field or #field ~= 36 or not try('WRONGTYPE', 'ZSCORE', MARKS_KEY, FLOOR) then return beginEpoch() end
  return {epoch = int(field, 1), position = int(field, 8), nonce = sub(field, 15, 22), trimmed = int(field, 23), used = int(field, 30)}
end

-- floorOf returns the floor of a table of stamps. A table that is missing, or off
-- when it is needed, starts with the last write that it would have had: the stamp
-- under the field anyTag.
local function floorOf(stamps, anyTag, needed)
  local floor = tonumber(call('ZSCORE', stamps, FLOOR) or nil)
  if floor and (floor ~= OFF or not needed) then return floor end
  floor = needed and tonumber(call('HGET', HEAD_KEY, anyTag) or 0) or OFF
  call('ZADD', stamps, decimal(floor), FLOOR)
  return floor
end

-- A table keeps so many stamps, for so many microseconds.
local mostStamps, stampAge = 1048576, 7 * 24 * 3600 * 1000000

-- trim removes up to most of the stamps that are too old or too many, and raises the floor.
local function trim(stamps, floor, most)
  local surplus = call('ZCARD', stamps) - 1 - mostStamps
  local old = call('ZCOUNT', stamps, '-inf', decimal(now - stampAge)) - 1
  local count = math.min(math.max(surplus, old), most)
  if count <= 0 then return end
  call('ZREM', stamps, FLOOR)
  local last = call('ZRANGE', stamps, count - 1, count - 1, 'WITHSCORES')
  call('ZREMRANGEBYRANK', stamps, 0, count - 1)
  call('ZADD', stamps, decimal(math.max(floor, tonumber(last[2]))), FLOOR)
end

-- raise gives tags in a table at least the stamps in members, a list of stamp and tag. latest
-- is the highest that the table has ever been given, which goes under the field anyTag.
local function raise(stamps, anyTag, latest, members, needed)
  local floor = floorOf(stamps, anyTag, needed)
  call('HSET', HEAD_KEY, anyTag, latest)
  if floor == OFF then return end
  call('ZADD', stamps, 'GT', unpack(members))
  -- Small writes share the trimming, one in sixteen by chance.
  if #members > 8 or byte(nonce, 8) < 16 then trim(stamps, floor, 256 + #members / 2) end
end

-- stamp records in a table that tags, a list, were invalidated at position.
local function stamp(stamps, anyTag, tags, position, needed)
  if #tags == 0 then return end
  local members = {}
  for i, tag in ipairs(tags) do members[2 * i - 1], members[2 * i] = position, tag end
  raise(stamps, anyTag, position, members, needed)
end

local function split(text)
  local tags = {}
  for at = 1, #text, 8 do tags[#tags + 1] = sub(text, at, at + 7) end
  return tags
end

-- The first two bits of a tag are its kind: a user's, a Clear, a key, or any key of a cache.
-- The second and the fourth have one tag for each cache, and their stamps are in HEAD_KEY.
local function isInHead(tag) return byte(tag) % 128 >= 64 end

-- stampTags stamps the tags of a record, and places or lifts the marks of tx on them.
local function stampTags(tags, position, action, tx)
  local users = {}
  for _, tag in ipairs(tags) do
    if isInHead(tag) then call('HSET', HEAD_KEY, tag, position) else users[#users + 1] = tag end
    if action == 'm' then call('ZADD', MARKS_KEY, decimal(now + leaseTTL), tx .. tag) end
    if action == 'l' then call('ZREM', MARKS_KEY, tx .. tag) end
  end
  stamp(TAGS_KEY, ANY_TAG, users, position, true)
end

