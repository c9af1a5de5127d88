-- Looks for records of format 1, in any slot of this server. A Cluster master lets a
-- script use every key that it has, and refuses the others.
--
-- KEYS[1]    a record, which chooses the server
-- ARGV[1]    its name before any hook prefixed it
-- ARGV[2...] the names of the records to look for
-- Result     for each: 1 if it exists, 0 if not, -1 if it is out of reach
local function main()
  local found, prefix = {}, sub(KEYS[1], -#ARGV[1]) == ARGV[1] and sub(KEYS[1], 1, -#ARGV[1] - 1)
  for i = 2, #ARGV - 1 do
    local key = ARGV[i] == ARGV[1] and KEYS[1] or prefix and prefix .. ARGV[i]
    local exists = key and redis.pcall('EXISTS', key)
    found[i - 1] = type(exists) == 'number' and exists or -1
  end
  return found
end
