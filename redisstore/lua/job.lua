-- Lets one instance at a time work on a job, and keeps the job's cursor.
--
-- KEYS[1]  the job: its cursor, its holder (8 bytes), and when the hold lapses
-- ARGV[1]  the sender (8 bytes), how far it knows the job to be done, how far it
--          wants it done, and how long a hold lasts
-- Result   {1 if the sender holds the job, the cursor}
local hour = '3600000'

local function main()
  call('PEXPIRE', KEYS[1], hour) -- lets the script allocate on a full server
  local job, sender = try('WRONGTYPE', 'GET', KEYS[1]) or '', sub(ARGV[1], 1, 8)
  if #job ~= 22 then job = bytes(0) .. sender .. bytes(0) end
  local cursor = math.max(int(job, 1), int(ARGV[1], 9))
  if sub(job, 8, 15) ~= sender and int(job, 16) > now then return {0, cursor} end
  -- A sender that has done its part lets go, since another may have heard more.
  local heldUntil = cursor < int(ARGV[1], 16) and now + int(ARGV[1], 23) or 0
  call('SET', KEYS[1], bytes(cursor) .. sender .. bytes(heldUntil), 'PX', hour)
  return {1, cursor}
end
