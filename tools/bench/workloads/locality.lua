-- Short enough for cachegrind: a graph is built, searched breadth first, ranked and printed.
local count, seed, edges = 60000, 1, {}
for node = 1, count do
  local own = {}
  for slot = 1, 4 do
    seed = (seed * 1103515245 + 12345) % 2147483648
    own[slot] = seed // 256 % count + 1
  end
  edges[node] = own
end

local depth, queue = { 0 }, { 1 }
for _, node in ipairs(queue) do
  for _, to in ipairs(edges[node]) do
    if not depth[to] then depth[to], queue[#queue + 1] = depth[node] + 1, to end
  end
end

table.sort(queue, function(a, b) return depth[a] * count + a > depth[b] * count + b end)
local lines = {}
for rank, node in ipairs(queue) do lines[rank] = string.format("%d at %d", node, depth[node]) end
print(#lines, lines[1], select(2, table.concat(lines, "\n"):gsub("%d+", "")))
