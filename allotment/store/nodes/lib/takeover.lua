-- A new run of a node takes over its name from one that is draining, which is then `outgoing` until its jobs end.
-- The dispatcher sees one node, with the new spec and the bookings of both. An outgoing run's bookings name it in
-- `run`, its record is `outgoing:NAME:INCARNATION`, and `outgoing-runs:NAME` lists them, the newest first.
-- @include nodes/lib/records

local function lease_name(run)
  return run.incarnation .. ':' .. run.name
end

local function renew_lease(run)
  local leases = key(run.outgoing and 'outgoing-leases' or 'leases')
  redis.call('ZADD', leases, now + run.lease, run.outgoing and lease_name(run) or run.name)
end

local function outgoing_runs(name)
  local runs = {}
  for _, incarnation in ipairs(redis.call('LRANGE', key('outgoing-runs', name), 0, -1)) do
    runs[#runs + 1] = read(key('outgoing', name, incarnation))
  end
  return runs
end

local function unlist_outgoing(run)
  redis.call('LREM', key('outgoing-runs', run.name), 0, run.incarnation)
  redis.call('ZREM', key('outgoing-leases'), lease_name(run))
end

local function list_outgoing(run, lease_until)
  unlist_outgoing(run)
  redis.call('LPUSH', key('outgoing-runs', run.name), run.incarnation)
  redis.call('ZADD', key('outgoing-leases'), lease_until, lease_name(run))
end

-- Makes the run that has the name an outgoing one. What it has not started was placed for its code, so it waits again.
-- Events: released, waiting, config.
local function take_name_from(run)
  for id, stored in pairs(read(key('bookings', run.name)) or {}) do
    local booking = decode_booking(run.name, id, stored)
    if not booking.claimed then
      free_booking(run.name, id, booking, {message = 'the node did not start it'})
    elseif holds(run, booking) then
      booking.run, booking.heirs = run.incarnation, nil
      write_booking(run.name, id, booking)
    end
  end
  remove_tasks(run.name)
  write(record_of(run), run, {outgoing = 1})
  redis.call('RENAME', key('node', run.name), record_of(run))
  list_outgoing(run, redis.call('ZSCORE', key('leases'), run.name))
  wake('node:' .. run.name)
end

-- `former` had the name, and is gone. Events: node.
local function give_name_back(run, former)
  remove_tasks(run.name)
  add_tasks(run.name, cjson.decode(run.spec).tasks)
  redis.call('ZADD', key('leases'), redis.call('ZSCORE', key('outgoing-leases'), lease_name(run)) or now, run.name)
  unlist_outgoing(run)
  redis.call('RENAME', record_of(run), key('node', run.name))
  change_node(run, {outgoing = false, stopping = 1, cordon = former.cordon or false, evict_at = former.evict_at or false})
end

-- Takes back all that one run held, and returns whether the node lives on in another. Events: as free_node, and node.
local function end_run(run, cause)
  local others = outgoing_runs(run.name)
  if not run.outgoing and #others == 0 then
    free_node(run, cause)
    return false
  end
  local is_own = {}
  for id, stored in pairs(read(key('bookings', run.name)) or {}) do
    local booking = decode_booking(run.name, id, stored)
    is_own[id] = holds(run, booking)
    if is_own[id] then free_booking(run.name, id, booking, cause) end
  end
  local chores = {}
  for _, other in ipairs({read_node(run.name) or {}, unpack(others)}) do
    if other.chore and other.incarnation ~= run.incarnation then chores[other.chore] = true end
  end
  -- A job goes with its booking, or its successor's. With neither, it was passed on by the run that has the name.
  local function was_settling(job)
    local held = is_own[job.booking]
    if held == nil then held = is_own[job.committed] end
    if held == nil then return not run.outgoing or job.id == run.chore end
    return held
  end
  for _, id in ipairs(redis.call('SMEMBERS', key('settling', run.name))) do
    local job = not chores[id] and read_job(id)
    if job and was_settling(job) then pcall(offer_settling, job) end
  end
  if run.outgoing then
    unlist_outgoing(run)
    redis.call('DEL', record_of(run))
  else
    give_name_back(others[1], run)
  end
  return true
end
