-- Opens every script. The script then defines main, and run.lua calls it.
--
-- ARGV[#ARGV]  how long a lease or mark lasts, in microseconds
--
-- Integers are 7 bytes, big-endian. Times are the server's, in microseconds.
local byte, char, sub, find, call = string.byte, string.char, string.sub, string.find, redis.call

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local leaseTTL = ARGV[#ARGV] + 0

local function int(s, i)
  local a, b, c, d, e, f, g = byte(s, i, i + 6)
  return (((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g
end

local function bytes(x)
  local low = x % 16777216
  local high = (x - low) / 16777216
  local g, d = low % 256, high % 256
  low, high = (low - g) / 256, (high - d) / 256
  local f, c = low % 256, high % 256
  high = (high - c) / 256
  local b = high % 256
  return char((high - b) / 256 % 256, b, c, d, (low - f) / 256, f, g)
end

-- decimal is for arguments of commands. Lua's own conversion rounds large numbers.
local function decimal(x) return string.format('%d', x) end

-- try is call, except that it returns nil if the error names excuse.
local function try(excuse, ...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not find(reply.err, excuse, 1, true) then error(reply.err, 0) end
end

