-- Opens the scripts that work on entries.
--
-- An entry is 'LC1' and then parts, values first. A part begins with
--    1 kind      V value, L lease, M mark, D DoubleDelete window
--    2 deadline  when the part lapses
--    9 size      of the whole part
-- and V, L and M go on with
--   16 stamp     when the lease was granted
--   23 token     8 bytes
-- and V and L with
--   31 seq       the cache's sequence before the load
--   38 era       8 bytes
--   46 fingerprint, 8 bytes
--   54 L: one byte, 1 if someone waits. V: when it expires, then the payload.
-- In an entry of one part, add 3 to each offset.
local MAGIC = 'LC1'
local leastSize = {V = 60, L = 54, M = 30, D = 15}

-- parse returns the parts that have not lapsed. Foreign bytes have none.
local function parse(entry)
  local parts, at = {}, 4
  if sub(entry, 1, 3) ~= MAGIC then return parts end
  while at <= #entry do
    local least = leastSize[sub(entry, at, at)]
    if not least or at + least - 1 > #entry then return {} end
    local size = int(entry, at + 8)
    if size < least or at + size - 1 > #entry then return {} end
    if int(entry, at + 1) > now then parts[#parts + 1] = sub(entry, at, at + size - 1) end
    at = at + size
  end
  return parts
end

local function kind(part) return sub(part, 1, 1) end

local function newPart(kindOf, deadline, rest)
  return kindOf .. bytes(deadline) .. bytes(15 + #rest) .. rest
end

-- findLease returns the index of the lease with the token of request, a part.
local function findLease(parts, request)
  for j, part in ipairs(parts) do
    if kind(part) == 'L' and sub(part, 23, 30) == sub(request, 23, 30) then return j end
  end
end

-- The cap is past any TTL, and keeps a corrupt deadline from overflowing.
local function millisUntil(deadline)
  return string.format('%d', math.min(math.ceil((deadline - now) / 1000), 4e12))
end

-- set returns false if the server is full.
local function set(key, entry, millis)
  local reply = pcall('SET', key, entry, 'PX', millis)
  if type(reply) ~= 'table' or not reply.err then return true end
  if not string.find(reply.err, 'OOM', 1, true) then error(reply.err) end
  return false
end

-- save replaces the entry. With force it succeeds on a full server, which lets
-- a script allocate once it has written. DEL would serve for that first write,
-- but would lose the key to a slot that is migrating.
local function save(key, parts, force)
  if #parts == 0 then return call('DEL', key) end
  local last = 0
  for _, part in ipairs(parts) do last = math.max(last, int(part, 2)) end
  if force then call('PEXPIRE', key, millisUntil(last)) end
  return set(key, MAGIC .. table.concat(parts), millisUntil(last))
end

-- read returns an entry's bytes up to index last, from 0; -1 is all of them.
local function read(key, last)
  local entry = pcall('GETRANGE', key, '0', last)
  if type(entry) == 'string' then return entry end
  if not string.find(entry.err, 'WRONGTYPE', 1, true) then error(entry.err) end
  return ''
end

local replies = {}
