-- Renews a node's lease, and compares what it holds with the ledger.
-- Input: node, incarnation, sequence, free, held (booking id: {job, terms, sizing, resized, token}), received (how
-- many messages it has consumed), pressure, stopping, replicas (booking id: see apply_replica_report), held_up (ids of
-- bookings whose successors, if they have any, must not wait for them).
-- Result: nothing if the node must register again, else {ms until eviction or nothing, whether there are chores,
-- {booking id, 'stale' or the reason for stopping it or a revoke's signal, ...}, the orders for its replicas,
-- whether this run is outgoing}.
-- Events: node, booked, rebooked, released, waiting, ended, notice, config.
-- @include nodes/lib/chores nodes/lib/rebooking nodes/lib/takeover services/lib/replicas
local node = live_node()
if not node then return nil end
renew_lease(node)
local named = node.outgoing and read_node(node.name) or node

local stops, is_latest = {}, accept_report(node)
if is_latest then
  for _, id in ipairs(input.held_up or {}) do
    local held = input.held[id]
    local following = read_booking(node.name, held.token)
    if following then
      give_back_successor(node.name, held.token, following)
      -- Its room has been given away, so it must not be booked again.
      local job = read_job(held.job)
      if job then change_job(job, {passed_on = held.token}) end
    end
  end
  local invited, may_follow = {}, {}
  for id, held in pairs(input.held) do
    local job = held.token and read_job(held.job)
    if job and claim_was_lost(job, id) then
      start_attempt(job, held.token)
      book_held(node, id, held)
    end
    if held.token and held.resized then rebook(node, id, held, job) end
    if held.token then may_follow[held.token] = true end
    if not held.token then
      invited[id] = true
    elseif not job or (job.token ~= held.token and job.committed ~= held.token) then
      stops[#stops + 1], stops[#stops + 2] = id, 'stale'
    elseif job.signal_token == held.token and (job.stop == 'revoked' or not (job.stop or job.preempted)) then
      stops[#stops + 1], stops[#stops + 2] = id, job.signal
    elseif job.stop or job.preempted then
      stops[#stops + 1], stops[#stops + 2] = id, job.stop or 'preempted'
    end
  end
  for id, stored in pairs(read(key('bookings', node.name)) or {}) do
    local booking = decode_booking(node.name, id, stored)
    if booking.claimed and holds(node, booking) and not input.held[id] and not may_follow[id] then
      local job = read_job(booking.job)
      if job and job.booking == id and job.settler == node.name then offer_settling(job) end
      local message = 'node ' .. node.name .. ' no longer holds the attempt'
      free_booking(node.name, id, booking, {reason = 'lost', message = message, again = 'counted'})
    end
  end

  local stalled = node.stalled and input.received <= tonumber(node.received or 0) and node.stalled or nil
  write(record_of(node), node, {invited = cjson.encode(invited), received = input.received})
  local found_unknown = book_unknown(node)
  local changed = stalled ~= node.stalled or input.pressure ~= node.pressure or input.stopping ~= node.stopping
  if node.outgoing then
    if found_unknown and not named.outgoing then change_node(named, {}) end
  elseif found_unknown or changed then
    if input.stopping and not node.stopping then withdraw_declarations(node.name) end
    change_node(node, {
      stalled = stalled or false, pressure = input.pressure or false, stopping = input.stopping or false,
    })
  end
end

local orders = {}
for id, report in pairs(input.replicas or {}) do
  orders[#orders + 1] = apply_replica_report(id, input.held[id], report, is_latest)
end

local evict_in = named.evict_at and named.evict_at - now or false
if node.outgoing then return {evict_in, 0, stops, orders, 1} end
local others = outgoing_runs(node.name)
-- What woke this run may have been meant for one of these.
for _, run in ipairs(others) do wake('node:' .. node.name .. ':' .. run.incarnation) end
if is_latest and #others == 0 then offer_forgotten_settling(node, input.held) end
return {evict_in, has_chores(node.name) and 1 or 0, stops, orders, 0}
