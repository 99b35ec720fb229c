-- The first step of an ending: stores the outcome with the jobs that continue it. The body never runs again.
-- Input: job, booking, token, state, reason, message, continued, note, jobs (see add_job).
-- Blobs: the outcome, then a payload for each new job, then with entry_expires a key and value of the result backend.
-- Result: 1, 2 if that key was free and is now written, or 0 if the attempt is not the current one or must stop.
-- Events: ended, waiting.
-- @include new_jobs nodes
local job = read_job(input.job)
if not job then return 0 end
if job.committed == input.token then return 1 end
if claim_was_lost(job, input.booking) then start_attempt(job, input.token) end
if job.token ~= input.token or job.stop then return 0 end

redis.call('SET', key('outcome', job.id), blob(1))
finish(job, {
  state = input.state, reason = input.reason, message = input.message, continued = input.continued,
  note = input.note, token = input.token, settler = job.node,
})
local answers = job.answers or (input.reason == 'replaced' and job.task_id or nil)
for i, new in ipairs(input.jobs) do
  -- A task that calls retry(throw=False) ends in some other way, and its retry still stands.
  local retried = input.reason ~= 'replaced' and new.task_id == job.task_id and job or nil
  if new.task_id == job.task_id or (answers and job.context) then new.owner, new.context = job.owner, job.context end
  if not job_exists(new.id) then add_job(new, blob(1 + i), answers, retried) end
end
if not input.entry_expires then return 1 end

local entry_key, entry = blob(#input.jobs + 2), blob(#input.jobs + 3)
local expiry = input.entry_expires ~= '0' and {'EX', input.entry_expires} or {}
-- The job has ended, so a refusal by an ACL must not fail the script. Celery then meets it, and reports it.
local stored = redis.pcall('SET', entry_key, entry, 'NX', unpack(expiry))
if not stored or stored.err then return 1 end
redis.pcall('PUBLISH', entry_key, entry)
return 2
