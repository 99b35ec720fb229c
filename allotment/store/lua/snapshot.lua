-- Reads a page of the unfinished jobs for a new leader. Most waiting jobs are alike, so what they share is sent once.
-- Input: after (an order), limit. Result: JSON of {last (the order to go on from, if there may be more), kinds, jobs}.
-- A job is {id, order, version, ready_at, expires_at, its kind's place from 0}, or its whole record.
local JOB = key('job', '')
local SHARED = {'task', 'spec', 'last_node', 'unresolved', 'gang', 'quorum', 'owner'}
local OWN = {'state', 'order', 'version', 'ready_at', 'expires_at', 'after', 'preempted'}
local asked = {unpack(SHARED)}
for _, field in ipairs(OWN) do asked[#asked + 1] = field end

local kinds, places, jobs = {}, {}, {}

local function kind_of(values)
  for i = 1, #SHARED do values[i] = values[i] or '\1' end
  local text = table.concat(values, '\0', 1, #SHARED)
  if not places[text] then
    local kind = {}
    for i, field in ipairs(SHARED) do kind[field] = values[i] ~= '\1' and values[i] or nil end
    places[text], kinds[#kinds + 1] = #kinds, kind
  end
  return places[text]
end

local ids = redis.call('ZRANGEBYSCORE', key('active'), '(' .. input.after, '+inf', 'LIMIT', 0, input.limit)
for _, id in ipairs(ids) do
  local values = redis.call('HMGET', JOB .. id, unpack(asked))
  local state, order, version, ready_at, expires_at, after, preempted = unpack(values, #SHARED + 1)
  if after or preempted then
    jobs[#jobs + 1] = read(JOB .. id)
  elseif state == 'waiting' then
    jobs[#jobs + 1] = {id, order, version, ready_at, expires_at, kind_of(values)}
  end
end
local last = #ids == input.limit and redis.call('ZSCORE', key('active'), ids[#ids])
return cjson.encode({last = last, kinds = kinds, jobs = jobs})
