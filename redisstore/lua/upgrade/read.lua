-- Returns the fields and values of KEYS[1], a record of format 1. As a script, it runs on the master.
local function main() return try('WRONGTYPE', 'HGETALL', KEYS[1]) or {} end
