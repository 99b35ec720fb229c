-- Deletes rollouts that ended longer ago than the retention. Input: term, retention, limit.
-- Result: 1, or nothing if the term is over.
-- @include leader
if not current_leader() then return nil end
local ids = redis.call('ZRANGEBYSCORE', key('rollouts-ended'), '-inf', now - input.retention, 'LIMIT', 0, input.limit)
for _, id in ipairs(ids) do
  local name = redis.call('HGET', key('rollout', id), 'name')
  if redis.call('HGET', key('rollout-names'), name) == id then redis.call('HDEL', key('rollout-names'), name) end
  for _, payload_id in ipairs(redis.call('SMEMBERS', key('rollout-blobs', id))) do
    redis.call('UNLINK', key('blob', payload_id))
  end
  redis.call('UNLINK', key('rollout', id), key('rollout-data', id), key('rollout-state', id), key('rollout-blobs', id))
  redis.call('ZREM', key('rollouts'), id)
  redis.call('ZREM', key('rollouts-ended'), id)
end
return 1
