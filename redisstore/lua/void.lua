-- Calls void for each key. Where entries are not on the log's server, this comes before write.lua.
--
-- Request  1 action, 2 transaction (8 bytes), 10 DoubleDelete, 17 version
-- Reply    0
local function main()
  return each({}, function(key, request)
    void(key, int(request, 17), sub(request, 1, 1), sub(request, 2, 9), int(request, 10))
    return 0
  end)
end
