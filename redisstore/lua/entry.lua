-- Follows base.lua in the scripts that work on entries.
--
-- An entry is 'LC1' and then parts, values first and the newest before the other.
-- A part is of kind V (value), L (lease), M (mark) or D (DoubleDelete window).
-- Its fields begin at these offsets; D ends after SIZE, and M after TOKEN.
local DEADLINE = 2     -- when the part lapses
local SIZE = 9         -- of the whole part
local STAMP = 16       -- when the lease was granted
local TOKEN = 23       -- 8 bytes
local POSITION = 31    -- how far the log was applied before the load
local EPOCH = 38       -- 8 bytes, and then the fingerprint's 8
local FINGERPRINT = 46
local WAITING = 54     -- L: one byte, 1 if someone waits. V: when it expires, then the payload.

local MAGIC, HEAD = 'LC1', 60
local leastSize = {V = HEAD, L = WAITING, M = 30, D = 15}

-- read returns an entry's bytes between two offsets from 0. Another type of key has none.
local function read(key, first, last)
  return try('WRONGTYPE', 'GETRANGE', key, first, last) or ''
end

-- scan returns an entry's parts, its first bytes, and its length. Foreign bytes have
-- no parts. Lua is slow with large strings, so of a value only the head is read.
local function scan(key)
  local start, parts, at = read(key, '0', '4095'), {}, #MAGIC
  local length = #start < 4096 and #start or call('STRLEN', key)
  if sub(start, 1, at) ~= MAGIC then return parts, start, length end
  while at < length do
    local head = (length == #start or at + HEAD <= #start) and sub(start, at + 1, at + HEAD) or read(key, at, at + HEAD - 1)
    local kind = sub(head, 1, 1)
    local least = leastSize[kind]
    local size = least and #head >= least and int(head, SIZE)
    if not size or size < least or at + size > length or kind ~= 'V' and size ~= least then return {}, start, length end
    local deadline = int(head, DEADLINE)
    parts[#parts + 1] = {kind = kind, at = at, size = size, text = sub(head, 1, size), deadline = deadline, live = deadline > now}
    at = at + size
  end
  return parts, start, length
end

local function newPart(kind, deadline, rest)
  return {kind = kind, deadline = deadline, text = kind .. bytes(deadline) .. bytes(15 + #rest) .. rest}
end

local function tokenOf(text) return sub(text, TOKEN, TOKEN + 7) end

-- findLease returns the live lease with this token.
local function findLease(parts, token)
  for _, part in ipairs(parts) do
    if part.kind == 'L' and part.live and tokenOf(part.text) == token then return part end
  end
end

-- The cap is past any TTL, and keeps a corrupt deadline from overflowing.
local function millisUntil(deadline)
  return decimal(math.max(1, math.min(math.ceil((deadline - now) / 1000), 4e12)))
end

-- expire makes the entry last as long as its parts, and at least until deadline.
-- A full server lets a script allocate once it has written, so this also comes
-- before changes that must succeed there.
local function expire(key, parts, deadline)
  for _, part in ipairs(parts) do deadline = math.max(deadline, part.deadline) end
  local millis = millisUntil(deadline)
  call('PEXPIRE', key, millis)
  return millis
end

-- save replaces the entry with parts, whose texts are whole. It succeeds on a full server.
local function save(key, parts)
  if #parts == 0 then return call('DEL', key) end
  local texts = {MAGIC}
  for _, part in ipairs(parts) do texts[#texts + 1] = part.text end
  call('SET', key, table.concat(texts), 'PX', expire(key, parts, 0))
end

-- void drops an entry's values and voids its lease, if they are of this version or
-- an earlier one; version 0 is any. Other transactions' marks stay. The action is
-- m to place the mark of the transaction tx, or l to lift it. A window above 0 is
-- DoubleDelete. With lease, the fields of one from TOKEN on, void also takes that
-- lease. It returns whether a mark stands.
local function void(key, version, action, tx, window, lease)
  local parts, kept, limit, marked = scan(key), {}, 0, false
  for j, part in ipairs(parts) do
    if part.kind == 'V' or part.kind == 'L' then
      local later = version > 0 and int(part.text, STAMP) > version
      if later and part.kind == 'V' and j == 1 then return false end
      if later and part.kind == 'L' and part.live then kept[#kept + 1] = part end
    elseif part.live and part.kind == 'D' then
      limit = part.deadline
    elseif part.live and tokenOf(part.text) ~= tx then
      kept[#kept + 1], marked = part, true
    end
  end
  if action == 'm' then kept[#kept + 1], marked = newPart('M', now + leaseTTL, bytes(now) .. tx), true end

  if window > 0 then
    limit = math.max(limit, now + window)
    for _, part in ipairs(kept) do -- a writer that dies may have committed as late as its mark lapses
      if part.kind == 'M' then limit = math.max(limit, part.deadline + window) end
    end
  end
  if limit > 0 then kept[#kept + 1] = newPart('D', limit, '') end
  if lease and not marked then kept[#kept + 1] = newPart('L', now + leaseTTL, bytes(now) .. lease .. '\0') end
  save(key, kept)
  return marked
end

-- each answers the request ARGV[i] about the entry KEYS[i], for every key that has no
-- reply yet. The script's result is the replies, and then the server's time.
local function each(replies, answer)
  for i = 1, #KEYS do replies[i] = replies[i] or answer(KEYS[i], ARGV[i], i) end
  replies[#KEYS + 1] = now
  return replies
end

