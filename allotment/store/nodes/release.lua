-- Frees a booking once the job's processes are gone. If the attempt committed nothing, it ends for `cause`.
-- Input: node, incarnation, sequence, free, booking, job, token, cause (see interrupt), settled, usage (if it ran),
-- cpu_wait (seconds without a core), next_token (for a successor's attempt, if a process is ready for one).
-- Result: nothing, or the claim of the successor that has started (see claim_reply). Asking again gives the same.
-- Events: released, notice, waiting, ended, succession.
-- @include nodes/lib/successors
local node = live_node_summary()
if not node then return end
accept_report(node)
local job, run = read_job(input.job), nil
if job and job.committed == input.token and job.unsettled and job.settler == node.name then
  if input.settled then mark_settled(job) else offer_settling(job) end
end

-- It is gone if the commit has passed it on.
local booking = read_booking(node.name, input.booking)
if not booking then
  local following = read_booking(node.name, input.token)
  local successor = following and booked_job(input.token, following)
  -- The deadline of a drain may have passed while the last job was being settled.
  if successor and (successor.stop or successor.preempted or node.cordon == 'draining') then
    return give_back_successor(node.name, input.token, following)
  end
  return successor and claim_reply(successor)
end
if booking.claimed and not holds(node, booking) then return end

if job and input.usage and claim_was_lost(job, input.booking) then start_attempt(job, input.token) end
if job and job.booking == input.booking and job.token and job.token ~= input.token then
  -- Only a Redis that lost writes remembers a claim that the node has finished with.
  input.cause = {reason = 'lost', message = 'Redis lost the ending of the attempt', again = 'counted'}
elseif job and input.usage and (job.token == input.token or job.committed == input.token) then
  record_usage(job, node.name, input.usage)
  -- What is learned is the cpu that it wanted, or a busy node would be given ever more jobs.
  local wanted = {peak_memory = input.usage.peak_memory, cpu_seconds = input.usage.cpu_seconds + input.cpu_wait}
  local is_readable, described = pcall(describe_run, job, input.token, wanted)
  run = is_readable and described or nil
end
if input.next_token and job and job.committed == input.token and job.booking == input.booking then
  local successor = start_successor(input.booking, booking, job, input.next_token, run)
  if successor then return claim_reply(successor) end
end
free_booking(node.name, input.booking, booking, input.cause, run)
