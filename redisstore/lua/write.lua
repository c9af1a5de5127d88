-- Appends one invalidation to the log, and stamps its tags and keys.
--
-- KEYS[6]     the table of stamps of the cache's keys
-- KEYS[7...]  entries to void first; or on shards, the table of the cache's void versions
-- ARGV[2]     the record's body: 1 action, 2 transaction (8 bytes), 10 DoubleDelete, and so on
-- ARGV[3]     its tags
-- ARGV[4]     the tag of any key of the cache, and then those of its keys
-- ARGV[5]     for each entry to void, the version
-- ARGV[6]     on shards: 1 if that table must be on, its field in the head (8 bytes), and
--             for each key a tag and the last void version
-- Result      the record's position

-- keepVoided records which versions of keys are void, since their shards may forget that.
local function keepVoided(stamps, request)
  local field, members = sub(request, 2, 9), {}
  local latest = tonumber(call('HGET', HEAD_KEY, field) or 0)
  for at = 10, #request, 15 do
    local version = int(request, at + 8)
    if version == 2 ^ 53 - 1 then version = now end -- its shard did not answer; the retry will tell
    latest, members[#members + 1], members[#members + 2] = math.max(latest, version), decimal(version), sub(request, at, at + 7)
  end
  raise(stamps, field, decimal(latest), members, byte(request) == 1)
end

local function main()
  local head, body = open(), ARGV[2]
  local action, tx = sub(body, 1, 1), sub(body, 2, 9)
  for i = 0, #ARGV[5] / 7 - 1 do void(KEYS[7 + i], int(ARGV[5], 7 * i + 1), action, tx, int(body, 10)) end

  local position = decimal(append(head, body))
  call('HSET', HEAD_KEY, 'head', headField(head))
  stampTags(split(ARGV[3]), position, action, tx)
  stamp(KEYS[6], sub(ARGV[4], 1, 8), split(sub(ARGV[4], 9)), position, false)
  if ARGV[6] ~= '' then keepVoided(KEYS[7], ARGV[6]) end
  return head.position
end
