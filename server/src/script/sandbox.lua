-- Builds the globals that scripts see, and returns them with the functions that run a script, a
-- library's function and a library's own code, and one that lets go of the last KEYS and ARGV.
--
-- A script holds no table that outlives it: it sees each library through an empty table whose
-- metatable is hidden. Whatever can catch an error asks first whether the script must end.
-- luacheck: std lua51c, ignore 122

---@class Support
---@field compile fun(text: string, name: string, environment: table): function?, string?
---@field report fun(problem: any) Notes the error that ends a script.
---@field caught fun(problem: any): any Turns an error from Rust into a string or table.
---@field poll fun() Raises an error if the script must end.
---@field is_stopped fun(): boolean

---@type table<string, table>, Support
local libraries, support = ...

local caught, poll, is_stopped, report = support.caught, support.poll, support.is_stopped, support.report
local pcall, xpcall, unpack, type, next = pcall, xpcall, unpack, type, next
local gsub, insert = string.gsub, table.insert

local READ_ONLY = "Attempt to modify a readonly table"
local INT_MAX = 2 ^ 31 - 1
local RESULTS_MAX = 8000
local PATTERN_DEPTH_MAX = 5000
local COLLECTOR_PERCENT = 200

---@type table<string, any>
local globals = {
  _VERSION = _VERSION, assert = assert, error = error, gcinfo = gcinfo, getmetatable = getmetatable,
  ipairs = ipairs, next = next, rawequal = rawequal, select = select,
  tonumber = tonumber, tostring = tostring, type = type, KEYS = false, ARGV = false,
}

-- Read-only tables

---@type table<table, table> The table behind each view.
local viewed = {}

---@type table What `getmetatable` gives for a view.
local hidden = {}

local function refuse_write()
  error(READ_ONLY, 2)
end

---@param target table
---@param view table?
---@return table
local function read_only(target, view)
  view = setmetatable(view or {}, { __index = target, __newindex = refuse_write, __metatable = hidden })
  viewed[view] = target
  return view
end

read_only({}, hidden)
local environment_metatable = { __index = globals, __newindex = refuse_write, __metatable = hidden }
local environment = setmetatable({}, environment_metatable)
viewed[environment] = globals
globals._G = environment

---@param original function
---@return function
local function sparing_views(original)
  return function(target, ...)
    if viewed[target] then error(READ_ONLY, 0) end
    return original(target, ...)
  end
end

globals.rawset = sparing_views(rawset)
globals.setmetatable = sparing_views(setmetatable)

function globals.rawget(target, key)
  return rawget(viewed[target] or target, key)
end

function globals.pairs(list)
  if type(list) ~= "table" then
    error("bad argument #1 to 'pairs' (table expected, got " .. type(list) .. ")", 2)
  end
  local target = viewed[list]
  if not target then return next, list, nil end
  return function(_, key) return next(target, key) end, list, nil
end

-- Whether a script has had the means to leave something behind for the next.
local is_dirty = false

-- `table.insert` ignores metatables, and is too hot to wrap. It is lent on first use instead, and
-- the views are emptied after a script that had it.
table.insert = nil
setmetatable(table, {
  __index = function(library, name)
    if name ~= "insert" then return nil end
    library.insert, is_dirty = insert, true
    return insert
  end,
})

local is_collector_tuned = false

function globals.collectgarbage(...)
  is_collector_tuned, is_dirty = true, true
  return collectgarbage(...)
end

local function undo_last_script()
  for view in next, viewed do
    for key in next, view do rawset(view, key, nil) end
  end
  table.insert = nil
  if is_collector_tuned then
    collectgarbage("setpause", COLLECTOR_PERCENT)
    collectgarbage("setstepmul", COLLECTOR_PERCENT)
    collectgarbage("restart")
  end
  is_collector_tuned, is_dirty = false, false
end

-- Catching errors

---@param ok boolean
local function settle(ok, ...)
  if ok then return ok, ... end
  poll()
  return ok, caught((...))
end

-- As in Redis, `pcall` gives a failed command's message instead of its table.
---@param ok boolean
local function settle_as_text(ok, ...)
  if ok then return ok, ... end
  local _, problem = settle(ok, ...)
  local message = type(problem) == "table" and problem.err
  return ok, type(message) == "string" and message or problem
end

function globals.pcall(...)
  return settle_as_text(pcall(...))
end

function globals.xpcall(body, handler)
  return settle(xpcall(body, function(problem)
    -- The hook is off while an error that it raised is handled, so this handler could not be ended.
    if is_stopped() then return problem end
    return handler(caught(problem))
  end))
end

local resume = coroutine.resume
libraries.coroutine = {
  running = coroutine.running, status = coroutine.status, yield = coroutine.yield,
  resume = function(...) return settle(resume(...)) end,
}

-- Each coroutine counts its instructions from zero, so short ones would never reach the hook.
for _, name in ipairs({ "create", "wrap" }) do
  local original = coroutine[name]
  libraries.coroutine[name] = function(body)
    poll()
    return original(body)
  end
end

-- Functions that are unsafe in stock Lua 5.1

-- The count of results overflows for a wide range (CVE-2025-46817).
function globals.unpack(list, first, last)
  if first == nil and last == nil and (type(list) ~= "table" or #list < RESULTS_MAX) then
    return unpack(list)
  end
  local from = tonumber(first or 1)
  local to = tonumber(last or type(list) == "table" and #list or 0)
  if not from or not to then error("bad argument to 'unpack' (number expected)") end
  if from > to then return end
  local is_narrow = from > -INT_MAX and to < INT_MAX and to - from + 1 < RESULTS_MAX
  if not is_narrow then error("too many results to unpack") end
  return unpack(list, from, to)
end

-- Matching recurses on the C stack for each repetition and capture, with no limit.
for _, name in ipairs({ "find", "match", "gmatch", "gfind", "gsub" }) do
  local original = string[name]
  string[name] = function(text, pattern, third, fourth)
    if type(pattern) == "string" and #pattern > PATTERN_DEPTH_MAX and not (name == "find" and fourth) then
      local _, depth = gsub(pattern, "[?*+()-]", "")
      if depth > PATTERN_DEPTH_MAX then error("pattern too complex") end
    end
    return original(text, pattern, third, fourth)
  end
end

function globals.loadstring(text, name)
  return support.compile(text, name or text, environment)
end

-- The text is gathered first, so that no script runs while Lua parses.
function globals.load(reader, name)
  local pieces = {}
  repeat
    local ok, piece = settle(pcall(reader))
    if not ok then return nil, piece end
    pieces[#pieces + 1] = piece
  until piece == nil or piece == ""
  return globals.loadstring(table.concat(pieces), name or "=(load)")
end

-- The libraries

for name, original in pairs(math) do
  libraries.math[name] = libraries.math[name] or original
end
libraries.os = { clock = os.clock }
libraries.string = string
libraries.table = table
for name, library in pairs(libraries) do
  globals[name] = read_only(library)
end
getmetatable("").__metatable = read_only({ __index = globals.string })

local function refuse_unknown(_, name)
  error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
end

setmetatable(globals, { __index = refuse_unknown })

---@param keys string[]|false
---@param arguments string[]|false
---@param visible table The globals that the code will see.
local function prepare(keys, arguments, visible)
  if is_dirty then undo_last_script() end
  globals.KEYS, globals.ARGV, environment_metatable.__index = keys, arguments, visible
end

---@param script function
---@param keys string[]
---@param arguments string[]
---@return boolean ok, any result
local function run(script, keys, arguments)
  prepare(keys, arguments, globals)
  return xpcall(script, report)
end

-- Function libraries

---@param callback function
---@param keys string[]
---@param arguments string[]
---@return boolean ok, any result
local function invoke(callback, keys, arguments)
  prepare(false, false, globals)
  return xpcall(function() return (callback(keys, arguments)) end, report)
end

local FLAGS = { "no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys" }
local ARGUMENT_TYPES = { function_name = "string", callback = "function", description = "string", flags = "table" }

---@type table? While a library's own code runs: each function by its name, and a list that describes them.
local registered

---@param condition any
---@param message string
local function require_that(condition, message)
  if not condition then error({ err = "ERR " .. message }) end
end

---@param given table
---@return string[]
local function known_flags(given)
  local wanted, flags, count = {}, {}, 0
  for _, flag in ipairs(given) do
    local name = type(flag) == "string" and flag:lower() or flag
    if not wanted[name] then wanted[name], count = true, count + 1 end
  end
  for _, flag in ipairs(FLAGS) do
    if wanted[flag] then flags[#flags + 1] = flag end
  end
  require_that(#flags == count, "unknown flag given")
  return flags
end

---@param named any
---@return table
local function checked_arguments(named)
  require_that(type(named) == "table", "calling redis.register_function with a single argument is only "
    .. "applicable to Lua table (representing named arguments).")
  for key, value in next, named do
    require_that(type(key) == "string", "named argument key given to redis.register_function is not a string")
    local expected = ARGUMENT_TYPES[key]
    require_that(expected, "unknown argument given to redis.register_function")
    require_that(key ~= "flags" or type(value) == expected,
      "flags argument to redis.register_function must be a table representing function flags")
    require_that(type(value) == expected, key .. " argument given to redis.register_function must be a " .. expected)
  end
  require_that(rawget(named, "function_name"), "redis.register_function must get a function name argument")
  require_that(rawget(named, "callback"), "redis.register_function must get a callback argument")
  return named
end

local function register_function(...)
  require_that(registered, "redis.register_function can only be called on FUNCTION LOAD command")
  local count, name, callback = select("#", ...), ...
  require_that(count == 1 or count == 2, "wrong number of arguments to redis.register_function")
  local description, flags
  if count == 1 then
    local named = checked_arguments(name)
    name, callback = rawget(named, "function_name"), rawget(named, "callback")
    description, flags = rawget(named, "description"), rawget(named, "flags")
  end
  require_that(type(name) == "string", "first argument to redis.register_function must be a string")
  require_that(type(callback) == "function", "second argument to redis.register_function must be a function")
  require_that(name:find("^[%w_]+$"), "Library names can only contain letters, numbers, or underscores(_) "
    .. "and must be at least one character long")
  for _, earlier in ipairs(registered) do
    require_that(earlier.name:lower() ~= name:lower(), "Function already exists in the library")
  end
  registered[#registered + 1] = { name = name, description = description, flags = known_flags(flags or {}) }
  registered[name] = callback
end

-- A library's own code runs again on each thread, so it gets nothing that reaches the data or
-- differs between runs. With no more than it gets in Redis, a library that loads here loads there too.
local loading = setmetatable({ register_function = register_function }, { __index = refuse_unknown })
for name, value in next, libraries.redis do
  if name == "log" or name:find("^LOG_") or name:find("^REDIS_VERSION") then
    loading[name] = value
  end
end
loading = setmetatable({ redis = read_only(loading) }, { __index = refuse_unknown })

---@param chunk function
---@return boolean ok, any registered
local function register(chunk)
  prepare(false, false, loading)
  registered = {}
  local ok, problem = xpcall(chunk, report)
  local all = registered
  registered = nil
  if not ok then return ok, problem end
  return ok, all[1] and all
end

local function forget()
  globals.KEYS, globals.ARGV = false, false
end

return environment, run, invoke, register, forget
