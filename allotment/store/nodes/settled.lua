-- Marks jobs as settled: Celery's results are written and their callbacks are sent. Input: node, jobs.
-- Result: nothing. Events: none.
-- @include jobs/lib/endings
for _, id in ipairs(input.jobs) do
  local job = read_job(id)
  if job and job.unsettled and job.settler == input.node then mark_settled(job) end
end
