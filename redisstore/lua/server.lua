-- serverID returns what tells this server process from others, or '' if it is not
-- to be asked, or will not say.
local function serverID(ask)
  local info = ask == '1' and redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%w+)') or ''
end

