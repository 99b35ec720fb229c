-- Storing new jobs.
-- @include gangs

local function job_exists(id)
  return redis.call('EXISTS', key('job', id), key('task', id)) > 0
end

-- `new` has id, task, task_id and spec, and may have name, options, unresolved, not_before, expires_at,
-- owner, context, and shared_payload, which names a blob that the owner keeps in place of `payload`.
-- `retried` is the job that it is a retry of, if any.
local function add_job(new, payload, answers, retried)
  local job = {id = new.id}
  enqueue(job, math.max(now, new.not_before or 0), {
    id = new.id, task = new.task, task_id = new.task_id, name = new.name, spec = new.spec, options = new.options,
    unresolved = new.unresolved, expires_at = new.expires_at, submitted_at = now, answers = answers,
    last_node = retried and retried.last_node, owner = new.owner, context = new.context,
    payload = new.shared_payload or new.id,
  })
  if not new.shared_payload then redis.call('SET', key('blob', job.payload), payload) end
  redis.call('RPUSH', key('task', job.task_id), job.id)
  redis.call('ZADD', key('ids'), 0, job.id, 0, job.task_id)
  if answers then redis.call('SADD', key('answering', answers), job.id) end
  remember(job, 'submitted')
  if retried and retried.gang then take_seat(job, retried) else join_gang(job) end
end
