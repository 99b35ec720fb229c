-- Submits stop before Redis is full, so that the jobs that it has can finish.
local MEMORY_SHARE = 0.8

-- Returns {'memory', used, limit} if `new_bytes` more are too many.
local function memory_refusal(new_bytes)
  -- An ACL may deny INFO. The limit is then unknown, and `allot status` says so.
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return nil end
  local function figure(label)
    return tonumber(info:match('%d+', (info:find(label, 1, true))))
  end
  local used, limit = figure('used_memory:'), figure('maxmemory:')
  return limit > 0 and used + new_bytes > limit * MEMORY_SHARE and {'memory', used, limit} or nil
end
