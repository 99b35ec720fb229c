-- Finding a node's next chore. A job's id is in one of these sets for its task:
--   'settle'   it has ended, and Celery has not been told
--   'resolve'  it awaits its options
--   'hooks'    a node without its task wrote its result, which left the task's own hooks to be run
-- A chore that must wait for its time is in the sorted set chores-due instead.
-- @include nodes/lib/records
local CHORE_KINDS = {'settle', 'resolve', 'hooks'}
local CHORES_LOOKED_AT, FORGOTTEN_AFTER = 20, 60000

-- A task whose jobs await settling, and which no node has.
local function task_without_node()
  for _, task in ipairs(redis.call('SRANDMEMBER', key('chores', 'settle'), CHORES_LOOKED_AT)) do
    if redis.call('EXISTS', key('task-nodes', task)) == 0 then return task end
  end
end

local function due_chores()
  return redis.call('ZRANGEBYSCORE', key('chores-due'), '-inf', now_text, 'LIMIT', 0, CHORES_LOOKED_AT)
end

-- A node says that a job is settled soon after it stops holding it. If Redis has lost that, it is settled again.
local function offer_forgotten_settling(node, held)
  local in_hand = {[node.chore or ''] = true}
  for _, attempt in pairs(held) do in_hand[attempt.job] = true end
  for _, id in ipairs(redis.call('SMEMBERS', key('settling', node.name))) do
    local job = not in_hand[id] and read_job(id)
    if job and now - (tonumber(job.ended_at) or 0) > FORGOTTEN_AFTER then pcall(offer_settling, job) end
  end
end

local function has_chores(node_name)
  for _, kind in ipairs(CHORE_KINDS) do
    if chore_tasks(kind, node_name)[1] then return true end
  end
  return due_chores()[1] or task_without_node()
end
