-- Every script starts with this. ARGV[1] is the key prefix, ARGV[2] the JSON input, and the rest are blobs.
local prefix = ARGV[1]
local input = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A dispatcher that finds a gap in the events rebuilds itself, so the oldest may be dropped.
local MAX_EVENTS = '100000'

local function key(kind, name, more)
  if more then return prefix .. kind .. ':' .. name .. ':' .. more end
  return name and prefix .. kind .. ':' .. name or prefix .. kind
end

local function blob(index)
  return ARGV[2 + index]
end

local function read(name)
  local flat = redis.call('HGETALL', name)
  if #flat == 0 then return nil end
  local record = {}
  for i = 1, #flat, 2 do record[flat[i]] = flat[i + 1] end
  return record
end

local function flatten(record)
  local flat = {}
  for field, value in pairs(record) do
    if value then
      flat[#flat + 1] = field
      flat[#flat + 1] = value
    end
  end
  return flat
end

-- Changes a hash and its copy in `record`. A field set to false is removed.
local function write(name, record, changes)
  local removed = {}
  for field, value in pairs(changes) do
    if not value and record[field] then removed[#removed + 1] = field end
    record[field] = value or nil
  end
  local flat = flatten(changes)
  if #flat > 0 then redis.call('HSET', name, unpack(flat)) end
  if #removed > 0 then redis.call('HDEL', name, unpack(removed)) end
end

-- Whether an event could give another job a better claim to a slot than the successors have. See successors.lua.
local function unsettles(bar, kind, fields)
  if kind == 'waiting' or kind == 'arrived' then
    if fields.order then return true end
    local spec = cjson.decode(fields.spec)
    local precedence = 2 * (spec.priority or 0) + (spec.endless and 1 or 0)
    if precedence ~= tonumber(bar[1]) then return precedence > tonumber(bar[1]) end
    return (spec.tenant or 'default') ~= bar[2]
  elseif kind == 'ended' then
    return redis.call('EXISTS', key('children', fields.task_id)) == 1
  end
  return fields.frees_keys or kind == 'node' or kind == 'node-removed' or kind == 'config'
end

-- The lowest precedence among the successors, and their tenant. It is read at the script's first event.
local successors_bar

-- Events are numbered without gaps. An entry that stands for `count` events has the last number. Returns the number.
local function emit(kind, fields, count)
  count = count or 1
  local number = redis.call('INCRBY', key('event-count'), count == 1 and '1' or count)
  if number == count then redis.call('SET', key('format'), FORMAT_VERSION, 'NX') end
  redis.call('XADD', key('events'), 'MAXLEN', '~', MAX_EVENTS, string.format('%d-0', number),
    'kind', kind, 'at', now, unpack(flatten(fields)))
  successors_bar = successors_bar or redis.call('HMGET', key('succession'), 'precedence', 'tenant')
  if successors_bar[1] and unsettles(successors_bar, kind, fields) then
    redis.call('HSET', key('succession'), 'generation', number)
  end
  return number
end

-- Rises even if Redis has lost writes, because the clock does. As text, since it is too long for tostring.
local function next_fence()
  local previous = tonumber(redis.call('GET', key('fence'))) or 0
  local fence = string.format('%.0f', math.max(previous + 1, clock[1] * 1000000 + clock[2]))
  redis.call('SET', key('fence'), fence)
  return fence
end

-- Wakes whoever blocks on an inbox. It is only a hint: the reader learns the truth from the records.
local function notify(inbox, message)
  redis.call('RPUSH', key('inbox', inbox), message)
  redis.call('EXPIRE', key('inbox', inbox), 300)
end

local function nudge(inbox)
  if redis.call('EXISTS', key('inbox', inbox)) == 0 then notify(inbox, '') end
end
