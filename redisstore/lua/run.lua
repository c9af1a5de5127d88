
-- Ends every script. go-redis drops its connection to a demoted master only on an
-- error that begins with READONLY, and servers put other words before that.
local ok, result = pcall(main)
if ok then return result end
result = type(result) == 'table' and result.err or tostring(result)
if (find(result, 'READONLY', 1, true) or 0) > 1 then result = 'READONLY ' .. result end
return redis.error_reply(result)
