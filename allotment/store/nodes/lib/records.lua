-- Node records and their bookings.
-- @include jobs/lib/invalid jobs/lib/revoked nodes/lib/declarations journal/lib/entries

local function read_node(name)
  return read(key('node', name))
end

-- The record of this run of the node, unless it has been declared lost. For one that is `outgoing`, see takeover.lua.
local function live_node()
  local node = read_node(input.node)
  if node and node.incarnation == input.incarnation then return not node.lost and node or nil end
  return read(key('outgoing', input.node, input.incarnation))
end

-- The same with only the fields that a job's start and end need, as the whole record names every task.
local function live_node_summary()
  local found = redis.call('HMGET', key('node', input.node), 'incarnation', 'lost', 'cordon', 'sequence')
  if found[1] ~= input.incarnation then return live_node() end
  return not found[2] and {name = input.node, incarnation = found[1], cordon = found[3], sequence = found[4]}
end

local function record_of(node)
  return node.outgoing and key('outgoing', node.name, node.incarnation) or key('node', node.name)
end

-- Whether a booking is that of this run of its node.
local function holds(node, booking)
  return booking.run == node.incarnation or not (booking.run or node.outgoing)
end

local function takes_jobs(node)
  return not (node.lost or node.stalled or node.pressure or node.stopping or node.cordon)
end

-- Changes what the dispatcher knows of a node, which voids the plans made before. Events: node.
local function change_node(node, changes)
  add_node_change_to_journal(node, changes)
  write(key('node', node.name), node, changes)
  local version = emit('node', {
    spec = node.spec, lost = node.lost, stalled = node.stalled, pressure = node.pressure,
    stopping = node.stopping, cordon = node.cordon,
  })
  write(key('node', node.name), node, {version = version})
end

-- One that cannot be read holds no job. Its event cannot be read either, for which the leader fails its job.
local function decode_booking(node_name, id, stored)
  local is_json, booking = pcall(cjson.decode, stored)
  local is_table = is_json and type(booking) == 'table'
  if is_table and type(booking.job) == 'string' and type(booking.terms) == 'string' then return booking end
  emit('booked', {id = id, node = node_name})
  return {job = '', terms = ''}
end

local function read_booking(node_name, id)
  local stored = redis.call('HGET', key('bookings', node_name), id)
  return stored and decode_booking(node_name, id, stored) or nil
end

local function write_booking(node_name, id, booking)
  redis.call('HSET', key('bookings', node_name), id, cjson.encode(booking))
end

-- The unfinished job that holds a booking, if any does.
local function booked_job(id, booking)
  local job = read_job(booking.job)
  return job and job.booking == id and UNFINISHED[job.state] and job or nil
end

-- Frees a booking, and ends for `cause` the attempt that still has it. Events: released, then waiting or ended.
-- `run` is what the attempt was measured to use, if it ran.
local function free_booking(node_name, id, booking, cause, run)
  redis.call('HDEL', key('bookings', node_name), id)
  local frees_keys = booking.terms:find('"holds":', 1, true) or booking.terms:find('"limits":', 1, true)
  emit('released', {id = id, frees_others = frees_keys and '1', run = run})
  local job = read_job(booking.job)
  log_attempt(job, booking, input.booking == id and input.usage)
  if job and job.booking == id and UNFINISHED[job.state] then or_fail_invalid(booking.job, interrupt, job, cause) end
end

-- Makes a successor whose body has not begun wait again. It uses no attempt.
local function give_back_successor(node_name, id, booking)
  free_booking(node_name, id, booking, {reason = 'unclaimed', message = 'the node did not start it', again = 'always'})
end

-- `placing` has the fields of its placement, if it is placed in the same step.
local function start_attempt(job, token, placing)
  local changes = placing or {}
  local node_name = changes.node or job.node
  -- A pod is gone with its job, so retry_node cannot lead back to it.
  changes.last_node = (placing or redis.call('HEXISTS', key('node', node_name), 'is_pod') == 0) and node_name
  changes.state, changes.token, changes.started_at = 'running', token, now
  changes.attempt, changes.reason, changes.message = (tostring(job.attempt):match('^%d+$') or 0) + 1, false, false
  change_job(job, changes)
  add_history(job, 'started', {node = node_name, attempt = job.attempt})
end

local function record_usage(job, node_name, usage)
  change_job(job, usage)
  usage.node, usage.attempt = node_name, tonumber(job.attempt)
  add_history(job, 'measured', usage)
end

-- An attempt that has ended, as the dispatcher learns from it. It is complete if its task did all that it set out to.
local function describe_run(job, token, usage)
  local spec = (job.task == COMMAND or job.spec:find('"input_size":', 1, true)) and cjson.decode(job.spec) or {}
  local has_ended = job.committed == token
  local length = math.max((has_ended and job.ended_at or now) - job.started_at, 0)
  return cjson.encode({
    job.task, spec.program or cjson.null, spec.input_size or cjson.null, usage.peak_memory, usage.cpu_seconds,
    length / 1000, has_ended and job.state == 'succeeded',
  })
end

-- {the job's record as JSON, its payload}. The record says if the job is `revoked`.
local function claim_reply(job)
  local found = redis.call('MGET', key('blob', job.payload), revoked_id_key(job.task_id), key('revoked-stamps'))
  job.revoked = is_revoked(found[2], found[3], found[1]) and '1' or nil
  return {cjson.encode(job), found[1]}
end

-- True if Redis lost the write of a claim that a node holds.
local function claim_was_lost(job, booking_id)
  return job.state == 'placed' and job.booking == booking_id
end

local function add_tasks(node_name, tasks)
  for _, task in ipairs(tasks) do
    redis.call('SADD', key('node-tasks', node_name), task)
    redis.call('SADD', key('task-nodes', task), node_name)
  end
end

local function remove_tasks(node_name)
  withdraw_declarations(node_name)
  for _, task in ipairs(redis.call('SMEMBERS', key('node-tasks', node_name))) do
    redis.call('SREM', key('task-nodes', task), node_name)
  end
  redis.call('DEL', key('node-tasks', node_name))
end

-- Takes back all that a node held, when it is lost, replaced or gone.
local function free_node(node, cause)
  for id, booking in pairs(read(key('bookings', node.name)) or {}) do
    free_booking(node.name, id, decode_booking(node.name, id, booking), cause)
  end
  remove_tasks(node.name)
  redis.call('ZREM', key('leases'), node.name)
  for _, id in ipairs(redis.call('SMEMBERS', key('settling', node.name))) do pcall(offer_settling, read_job(id)) end
end

local function forget_node(name)
  redis.call('DEL', key('node', name))
  redis.call('SREM', key('nodes'), name)
  redis.call('ZREM', key('lost-nodes'), name)
  emit('node-removed', {name = name})
end

-- Records the remaining capacity in input.free. False if a later report has already arrived.
local function accept_report(node)
  if input.sequence <= (tonumber(node.sequence) or 0) then return false end
  write(record_of(node), node, {sequence = input.sequence, free = input.free})
  return true
end

-- With `logged_until`, its usage up to then is not counted again.
local function book_held(node, id, held, logged_until)
  local run = node.outgoing and node.incarnation
  write_booking(node.name, id, {
    job = held.job, terms = held.terms, sizing = held.sizing, claimed = true, run = run, booked_until = logged_until,
    used_until = logged_until,
  })
end

-- Books what the node holds and the ledger does not know, so that the room is not given out twice.
-- Returns whether there was any. Events: booked.
local function book_unknown(node)
  local found = false
  for id, held in pairs(input.held) do
    -- One that was passed on is still held if the node missed the answer.
    local is_unknown = held.token and not read_booking(node.name, id) and not read_booking(node.name, held.token)
    if is_unknown and redis.call('HGET', key('job', held.job), 'passed_on') ~= held.token then
      book_held(node, id, held, now_text)
      emit('booked', {id = id, node = node.name, job = held.job, terms = held.terms, sizing = held.sizing})
      found = true
    end
  end
  return found
end
