-- Deletes jobs that finished, and nodes that were lost, longer ago than the retention, finished work that is over its
-- budget, and the tasks that no node has had for long.
-- Input: term, retention, budget, db, limit.
-- Result: 0, 1 if more may be due, 2 if the budget may still be exceeded, or nothing if the term is over.
-- Events: node-removed.
-- @include leader/lib/term jobs/lib/budget
-- Time for a caller to fetch a job's result, and to fetch Celery's on a Redis that is short of memory.
local JOB_GRACE, RESULT_GRACE = 3000, 60000
-- A task's entry outlasts the retention, as a group that has scaled to zero needs it to know what to start.
local RETENTIONS_PER_TASK = 7
-- With more jobs than this unfinished, or ending in a second, weighing waits while all of Redis is within the budget.
local BUSY = 100
-- Shares of maxmemory, or else of the machine's memory: the use past which Redis is short, the most that is kept of
-- finished work then, and the room that results must leave to records.
local SHORT_SHARE, KEPT_SHARE, RECORDS_SHARE = 0.75, 0.6, 0.15

if not current_leader() then return nil end
local cutoff = now - input.retention
redis.call('HSET', key('kept'), 'retention', input.retention)

local function sweep_tasks()
  local page = redis.call('HSCAN', key('tasks'), redis.call('HGET', key('kept'), 'tasks:at') or 0, 'COUNT', 50)
  redis.call('HSET', key('kept'), 'tasks:at', page[1])
  for i = 1, #page[2], 2 do
    local task = page[2][i]
    if redis.call('EXISTS', key('task-nodes', task)) == 1 then
      redis.call('ZREM', key('unserved-tasks'), task)
    elseif redis.call('ZADD', key('unserved-tasks'), 'NX', now_text, task) == 0
      and now - redis.call('ZSCORE', key('unserved-tasks'), task) > RETENTIONS_PER_TASK * input.retention then
      redis.call('HDEL', key('tasks'), task)
      redis.call('HDEL', key('extended-tasks'), task)
      redis.call('DEL', key('declarations', task))
      redis.call('ZREM', key('unserved-tasks'), task)
    end
  end
end

local function is_needed(task_id)
  return is_awaited(task_id, cutoff) or is_fresh(task_id)
end

local function must_stay(job)
  return awaits_settling(job, input.retention) or leads_on(job) or is_owned(job) or is_in_open_group(job, now)
    or is_needed(job.task_id) or (job.answers and is_needed(job.answers))
end

local function sweep_by_age()
  local ids = redis.call('ZRANGEBYSCORE', key('finished'), '-inf', cutoff, 'LIMIT', 0, input.limit)
  for _, id in ipairs(ids) do
    local job = read_finished(id)
    local is_readable, stays = pcall(must_stay, job)
    if is_readable and stays then redis.call('ZADD', key('finished'), now, id) else delete_job(job, cutoff) end
    if extra_work >= input.limit then return true end
  end
  return #ids == input.limit
end

local function unlist_expired(drop_oldest_if_expired)
  for _ = 1, input.limit do
    if not drop_oldest_if_expired() then return false end
  end
  return true
end

-- Returns the bytes in use and the most that Redis can use, as far as it tells.
local function memory_and_limit()
  local used, limit, info = memory_use()
  if limit == 0 then limit = tonumber(info:match('total_system_memory:(%d+)')) end
  return used, limit and limit > 0 and limit or math.huge
end

local function relieve_shortage(limit, budget)
  local kept, lacking = all_kept_bytes(), (memory_use() or 0) - limit * SHORT_SHARE
  if lacking <= 0 then return false end
  -- If all of it would not be enough, something else has filled Redis.
  local target = lacking > kept and limit * KEPT_SHARE or math.max(kept - lacking, budget)
  return free_memory(target, target - math.min(budget, limit * RECORDS_SHARE), RESULT_GRACE)
end

-- Returns whether more is to be done, and whether that is urgent.
local function sweep_by_budget()
  local used, limit = memory_and_limit()
  local budget = math.min(input.budget, limit * KEPT_SHARE)
  local is_roomy = used and used <= budget
  local in_hand = math.max(redis.call('ZCARD', key('active')), redis.call('ZCOUNT', key('finished'), now - 1000, now))
  if is_roomy and in_hand > BUSY then return false end
  local more_to_weigh, more_new = weigh_some(JOB_GRACE)
  -- A large group or workflow is owed for as long as it runs, and going through it again and again would load Redis.
  if is_roomy then return more_new end
  -- A failure must not go while a success has yet to be weighed.
  if more_to_weigh and redis.call('ZCARD', key('kept-order', 'successes')) < input.limit then return true, true end
  local more = shrink(kept_bytes, budget, drop_oldest) or relieve_shortage(limit, budget) or more_to_weigh
  return more, more
end

sweep_tasks()
for _, name in ipairs(redis.call('ZRANGEBYSCORE', key('lost-nodes'), '-inf', cutoff)) do forget_node(name) end
local more_by_age, more_tombstones = sweep_by_age(), unlist_expired(drop_oldest_tombstone)
local more_results = unlist_expired(function() return drop_oldest_result(math.huge) end)
local more_by_budget, is_urgent = sweep_by_budget()
return is_urgent and 2 or (more_by_age or more_tombstones or more_results or more_by_budget) and 1 or 0
