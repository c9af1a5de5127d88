-- Appends one invalidation to the log, and stamps its tags and keys.
--
-- KEYS[6]     the table of stamps of the cache's keys
-- KEYS[7...]  entries to void first, if they are on this server
-- ARGV[2]     the record's body: 1 action, 2 transaction (8 bytes), 10 DoubleDelete, and so on
-- ARGV[3]     its tags
-- ARGV[4]     the tag of any key of the cache, and then those of its keys
-- ARGV[5]     for each entry to void, the version
-- Result      the record's position
local function main()
  local head, body = open(), ARGV[2]
  local action, tx = sub(body, 1, 1), sub(body, 2, 9)
  for i = 7, #KEYS do void(KEYS[i], int(ARGV[5], 7 * (i - 7) + 1), action, tx, int(body, 10)) end

  local position = decimal(append(head, body))
  call('HSET', HEAD_KEY, 'head', headField(head))
  stampTags(split(ARGV[3]), position, action, tx)
  stamp(KEYS[6], sub(ARGV[4], 1, 8), split(sub(ARGV[4], 9)), position, false)
  return head.position
end
