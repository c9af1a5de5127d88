-- Ends each key's lease. This is the fence: a value is stored only if the lease
-- still has the token and stamp that it was granted with.
--
-- Request  an entry of one part: a value to store, or the head of one with kind R
--          or F to store nothing, or U to drop the older value too
-- Reply    one of these, plus AWAITED if someone waits for the lease
local LOST, DONE, FULL, AWAITED = 0, 1, 2, 4

local function sameGrant(a, b) return sub(a, STAMP, TOKEN + 7) == sub(b, STAMP, TOKEN + 7) end

-- release ends a lease in place if a value is beside it, so that the value is not read.
local function release(key, parts, lease)
  local kept = {}
  for _, part in ipairs(parts) do
    if part.live and part.kind == 'V' then
      expire(key, parts, 0)
      return call('SETRANGE', key, lease.at + DEADLINE - 1, bytes(0))
    end
    if part.live and part ~= lease then kept[#kept + 1] = part end
  end
  save(key, kept)
end

-- others returns the parts that stay beside a new value with this head. The newest
-- value of another fingerprint is among them, for a rolling deploy.
local function others(key, parts, lease, head)
  local kept = {}
  for _, part in ipairs(parts) do
    local text = part.text
    if part.live and part.kind ~= 'V' and part ~= lease then
      kept[#kept + 1] = part
    elseif part.live and part.kind == 'V' and #kept == 0 and sub(text, EPOCH, EPOCH + 7) == sub(head, EPOCH, EPOCH + 7)
        and sub(text, FINGERPRINT, FINGERPRINT + 7) ~= sub(head, FINGERPRINT, FINGERPRINT + 7) then
      kept[1] = {deadline = part.deadline, text = read(key, part.at, part.at + part.size - 1)}
    end
  end
  return kept
end

-- store replaces the entry with request, or with its stage, followed by the parts kept. It reports
-- false if the server is full. A full server has refused the stage, or may have evicted it.
local function store(key, request, stage, kept, deadline)
  local rest = ''
  for _, part in ipairs(kept) do rest, deadline = rest .. part.text, math.max(deadline, part.deadline) end
  if stage and (call('EXISTS', stage) == 0 or rest ~= '' and not try('OOM', 'APPEND', stage, rest)) then return false end
  local failure = put(key, rest == '' and request or request .. rest, stage, millisUntil(deadline)).err
  if failure and not find(failure, 'OOM', 1, true) then error(failure, 0) end
  return not failure
end

local function fill(key, request, i)
  local parts, head, action = (scan(key)), sub(request, 4, 3 + HEAD), sub(request, 4, 4)
  local lease = findLease(parts, tokenOf(head))
  if not lease or action ~= 'R' and not sameGrant(lease.text, head) then
    return parts[1] and parts[1].kind == 'V' and sameGrant(parts[1].text, head) and DONE or LOST -- the client may have retried
  end
  local awaited = byte(lease.text, WAITING) == 1 and AWAITED or 0
  if action == 'R' or action == 'F' then
    release(key, parts, lease)
    return DONE + awaited
  end

  local kept, deadline = others(key, parts, lease, head), int(head, DEADLINE)
  if action == 'U' or deadline <= now then
    save(key, kept)
    return DONE + awaited
  end
  if store(key, request, stages[i], kept, deadline) then return DONE + awaited end
  release(key, parts, lease)
  return FULL + awaited
end

local function main()
  each(replies, fill)
  for _, stage in pairs(stages) do call('UNLINK', stage) end
  return replies
end
