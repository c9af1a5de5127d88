-- Stores what was imported of a record of format 1, unless another instance was first.
--
-- KEYS[1]  the log's head
-- ARGV[1]  the field, ARGV[2] its value
-- Result   the field's value
local function main()
  call('HDEL', KEYS[1], '') -- lets the script allocate on a full server
  call('HSETNX', KEYS[1], ARGV[1], ARGV[2])
  return call('HGET', KEYS[1], ARGV[1])
end
