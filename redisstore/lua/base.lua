-- Opens every script.
--
-- KEYS[i]          what to work on; one key on Cluster, else several
-- ARGV[i]          the request for KEYS[i]
-- ARGV[#KEYS + 1]  how long a lease or mark lasts, in microseconds
-- ARGV[#KEYS + 2]  the feed's channel
-- Result           one reply per key, then the server's time
--
-- Integers are 7 bytes, big-endian. Times are the server's, in microseconds.
local byte, char, sub, call, pcall = string.byte, string.char, string.sub, redis.call, redis.pcall

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local n = #KEYS
local leaseTTL, channel = ARGV[n + 1] + 0, ARGV[n + 2]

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

