-- The first step of an ending: stores the outcome with the jobs that continue it. The body never runs again.
-- Input: job, booking, token, state, reason, message, continued, note, jobs (see add_job). With `settles`, nothing is
-- left to settle but perhaps an `entry`. With next_token and usage, the booking may go to a successor.
-- The outcome of a settled job is left out if it `is_null`, or if the entry `has_outcome` as well.
-- `call` and root_id are what is shown of the job's message once that is deleted.
-- Blobs: the outcome, then a payload for each new job, then the entry's key and value.
-- Result: nothing if the attempt is not the current one or must stop. Else {1 if the job is settled or else 0}, followed
-- by the claim of the successor that has started, if any (see claim_reply).
-- Events: ended, released, waiting, succession.
-- @include jobs/lib/new_jobs nodes/lib/successors
local job = read_job(input.job)
if not job then return nil end
if job.committed == input.token then return {0} end
if claim_was_lost(job, input.booking) then start_attempt(job, input.token) end
if job.token ~= input.token or job.stop then return nil end

-- Writes a result to Celery's backend, unless its key is in use. `entry` may have expires, and db with own_db.
-- A refusal by an ACL must not fail the script. Celery then meets it, and reports it.
local function store_entry(entry, name, value)
  if entry.db and redis.pcall('SELECT', entry.db).err then return false end
  local stored = redis.pcall('SET', name, value, 'NX', unpack(entry.expires and {'EX', entry.expires} or {}))
  if entry.db then redis.call('SELECT', entry.own_db) end
  if not stored or stored.err then return false end
  redis.pcall('PUBLISH', name, value)
  return true
end

-- Whether the entry can stand for the outcome: it lasts as long as the job will, and no other job reads it.
local function entry_is_enough(entry)
  local retention = tonumber(redis.call('HGET', key('kept'), 'retention')) or math.huge
  return (not entry.expires or entry.expires * 1000 >= retention) and not (job.owner or job.shared)
    and redis.call('EXISTS', key('children', job.task_id)) == 0
end

local settled, entry = input.settles, input.entry
if entry then settled = store_entry(entry, blob(#input.jobs + 2), blob(#input.jobs + 3)) end
if settled and entry and entry.has_outcome and entry_is_enough(entry) then
  change_job(job, {entry_key = blob(#input.jobs + 2), entry_db = entry.db, own_db = entry.own_db})
elseif not (settled and input.is_null) then
  redis.call('SET', key('outcome', job.id), blob(1))
end
if input.call then redis.call('SET', key('call', job.id), input.call) end
if input.root_id then change_job(job, {root_id = input.root_id}) end
finish(job, {
  state = input.state, reason = input.reason, message = input.message, continued = input.continued,
  note = input.note, token = input.token, settler = job.node, settled = settled,
})
local answers = job.answers or (input.reason == 'replaced' and job.task_id or nil)
for i, new in ipairs(input.jobs) do
  -- A task that calls retry(throw=False) ends in some other way, and its retry still stands.
  local retried = input.reason ~= 'replaced' and new.task_id == job.task_id and job or nil
  if new.task_id == job.task_id or (answers and job.context) then new.owner, new.context = job.owner, job.context end
  if not job_exists(new.id) then add_job(new, blob(1 + i), answers, retried) end
end

local answer = {settled and 1 or 0}
local booking = input.next_token and read_booking(job.node, input.booking)
if not booking then return answer end
local is_readable, run = pcall(describe_run, job, input.token, input.usage)
local continuation = #input.jobs == 1 and input.jobs[1].id
local successor = start_successor(input.booking, booking, job, input.next_token, is_readable and run, continuation)
if not successor then return answer end
record_usage(job, job.node, input.usage)
return {answer[1], unpack(claim_reply(successor))}
