"use strict";

const STANDINGS = {
  "bound": "bound", "pending": "pending", "reserved": "reserved", "gateway": "gateway", "free": "free",
  "request-only": "only on request", "excluded": "excluded", "withheld": "withheld", "unreadable": "unreadable",
  "network-or-broadcast": "network or broadcast", "infrastructure": "DNS server or router", "no-pool": "in no pool",
};
const HELD = ["bound", "pending", "reserved"];
const COLUMNS = ["Value", "State", "Kind", "Namespace", "Name", "Interface", "Pool", "Space", "Since"];
const PAGE_ROWS = 200;
// Later maps are drawn as they scroll into view.
const EAGER_MAPS = 8;

const byId = id => document.getElementById(id);
const number = count => count == null ? "no limit" : BigInt(count).toLocaleString("en");

// The only way that data enters the page, which is as text. Controls and marks that reorder text are spelt out.
function plain(text) {
  const spelt = sign => "\\u" + sign.codePointAt(0).toString(16).padStart(4, "0");
  return String(text ?? "").replace(/[\p{Cc}\p{Cf}]/gu, spelt);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map(child => child instanceof Node ? child : plain(child)));
  return made;
}

function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map(cell => element(tag, {}, cell)));
  const body = element("tbody", {});
  rows.forEach(cells => body.append(row("td", cells)));
  return element("div", {className: "scroll"}, element("table", {}, element("thead", {}, row("th", headings)), body));
}

function show(section, headings, rows, ifNone) {
  byId(section).append(rows.length ? table(headings, rows) : element("p", {}, ifNone));
}

function bar(share, label) {
  const made = element("span", {className: "bar"});
  made.style.setProperty("--fill", `${share > 0 ? Math.max(1, 100 * share) : 0}%`);
  return element("span", {className: "use"}, made, label);
}

function showPools(pools) {
  const cells = ({used, row}) => {
    const percent = used > 0 && used < 0.01 ? "under 1%" : `${Math.floor(100 * used)}%`;
    const trouble = row.problem ?? row.warning?.message ?? (row.ready ? null : "not Ready");
    return [
      row.name, row.kind, row.subnet, used == null ? "" : bar(used, percent), ...[row.size, row.bound, row.pending, row.free].map(number),
      trouble ? element("span", {className: "alarm"}, trouble) : "Ready",
    ];
  };
  const headings = ["Pool", "Kind", "Subnet", "Use", "Size", "Bound", "Pending", "Free", "State"];
  show("pools", headings, pools.map(cells), "There are no pools.");
}

function address(value, isV6) {
  if (!isV6) return [24n, 16n, 8n, 0n].map(shift => (value >> shift) & 255n).join(".");
  // A URL has the short form of an IPv6 address.
  return new URL(`http://[${value.toString(16).padStart(32, "0").match(/.{4}/g).join(":")}]`).hostname.slice(1, -1);
}

function counted(counts) {
  return Object.keys(STANDINGS).filter(key => key in counts).map(key => `${number(counts[key])} ${STANDINGS[key]}`).join(", ");
}

function holdersAt(holders, first) {
  const all = [];
  for (let at = first; holders[at]?.[0] === holders[first][0] && holders[at][7] === holders[first][7]; at++) {
    const [, state, kind, namespace, name, slot] = holders[at];
    all.push(`${state}, ${kind} ${namespace}/${name}${slot && ` (${slot})`}`);
  }
  return all.join("; ");
}

function drawCells(grid, map, holders) {
  const [width, isV6] = [BigInt(map.width), map.subnet.includes(":")];
  let first = BigInt(map.first);
  for (const [length, counts, row] of map.runs) {
    const unheld = Object.keys(counts).filter(key => width === 1n || !HELD.includes(key));
    const commonest = unheld.find(key => key === "gateway") ?? unheld.sort((one, other) => counts[other] - counts[one])[0] ?? "free";
    const held = HELD.reduce((sum, key) => sum + Number(counts[key] ?? 0), 0);
    for (let nth = 0; nth < length; nth++, first += width) {
      const cell = element("i", {className: commonest});
      if (width === 1n) {
        cell.title = plain(`${address(first, isV6)}: ${held ? holdersAt(holders, row) : STANDINGS[commonest]}`);
      } else {
        cell.title = `${address(first, isV6)} to ${address(first + width - 1n, isV6)}: ${counted(counts)}`;
        cell.classList.add("slice");
        cell.style.setProperty("--fill", `${held ? Math.max(25, 100 * held / Number(width)) : 0}%`);
      }
      grid.append(cell);
    }
  }
}

function showMaps(maps, holders) {
  if (!maps.length) return byId("subnets").append(element("p", {}, "There is no IpPool."));
  const keys = Object.keys(STANDINGS).filter((key, at) => at < 5 || maps.some(map => key in map.totals));
  const legend = keys.map(key => element("span", {}, element("i", {className: key}), STANDINGS[key]));
  const all = element("div", {className: "maps"});
  const undrawn = new Map();
  const draw = grid => {
    if (undrawn.has(grid)) drawCells(grid, undrawn.get(grid), holders);
    undrawn.delete(grid);
  };
  const nearing = new IntersectionObserver(seen => seen.forEach(one => one.isIntersecting && draw(one.target)), {rootMargin: "100%"});
  maps.forEach((map, at) => {
    const grid = element("div", {className: "grid", role: "img", ariaLabel: `${map.drawn}: ${counted(map.totals)}`});
    grid.style.setProperty("--rows", Math.ceil(map.runs.reduce((sum, [length]) => sum + length, 0) / 32));
    const scale = map.width === "1" ? "" : `Each square is ${number(map.width)} addresses, filled by the share that is held.`;
    const readout = element("p", {className: "readout quiet"}, scale);
    grid.onpointerover = ({target}) => target.title && (readout.textContent = target.title);
    grid.onpointerleave = () => readout.textContent = scale;
    const part = map.drawn === map.subnet ? "" : `, of which ${map.drawn} is drawn`;
    const about = element("p", {className: "quiet"}, `${map.pools.join(", ")} in ${map.space}: ${counted(map.totals)}`);
    all.append(element("article", {}, element("h3", {}, map.subnet + part), about, grid, readout));
    undrawn.set(grid, map);
    at < EAGER_MAPS ? draw(grid) : nearing.observe(grid);
  });
  addEventListener("beforeprint", () => [...undrawn.keys()].forEach(draw));
  byId("subnets").append(element("p", {className: "legend"}, ...legend.flatMap(item => [item, " "])), all);
}

function showZones(zones) {
  const most = zones.reduce((most, zone) => Math.max(most, zone.count), 1);
  const kinds = zone => Object.entries(zone.kinds).map(([kind, count]) => `${number(count)} ${kind}`).join(", ");
  const cells = zone => [zone.name, bar(zone.count / most, number(zone.count)), kinds(zone)];
  show("zones", ["Zone", "Workloads", "Kinds"], zones.map(cells), "No workload has a zone.");
}

function showAudit({findings, warnings, findingCount, warningCount}) {
  const cells = (label, found) => [label, found.value, found.space, found.holders.join(", ")];
  const rows = findings.map(found => cells(element("span", {className: "alarm"}, found.problem), found))
    .concat(warnings.map(found => cells(`warning: ${found.problem}`, found)));
  show("audit", ["Problem", "Value", "Space", "Holders"], rows, "No duplicates, leaks or unrecorded values.");
  const all = findingCount + warningCount;
  if (all > rows.length) byId("audit").append(element("p", {}, `These are ${rows.length} of ${number(all)}. Run berth audit for all.`));
}

function showHolders(holders) {
  let [order, found, shown, sort, texts] = [holders.map((_, at) => at), [], 0, {column: 0, sign: 1}, null];
  const render = () => {
    const headings = COLUMNS.map((name, column) => element("button", {type: "button", onclick: () => sortBy(column)}, name));
    byId("rows").replaceChildren(table(headings, found.slice(0, shown).map(at => holders[at])));
    headings[sort.column].parentNode.ariaSort = sort.sign > 0 ? "ascending" : "descending";
    byId("count").textContent = `${number(Math.min(shown, found.length))} shown, of ${number(found.length)}`;
    byId("more").hidden = shown >= found.length;
    return headings;
  };
  const search = () => {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= holders.map(row => `${row.join(" ")} ${row[3]}/${row[4]}`.toLowerCase());
    [found, shown] = [order.filter(at => words.every(word => texts[at].includes(word))), PAGE_ROWS];
    return render();
  };
  // The rows come in order of value. For another column, each distinct text is compared once.
  const sortBy = column => {
    sort = {column, sign: sort.column === column ? -sort.sign : 1};
    const distinct = column ? [...new Set(holders.map(row => row[column]))] : [];
    const ranks = new Map(distinct.sort(new Intl.Collator("en", {numeric: true}).compare).map((text, rank) => [text, rank]));
    const keys = holders.map((row, at) => column ? ranks.get(row[column]) : at);
    order.sort((one, other) => sort.sign * (keys[one] - keys[other]) || one - other);
    search()[column].focus();
  };
  byId("search").oninput = search;
  byId("more").onclick = () => {
    shown += 5 * PAGE_ROWS;
    render();
  };
  search();
}

addEventListener("DOMContentLoaded", () => {
  const data = JSON.parse(byId("data").textContent);
  for (const row of data.holders) {
    for (let at = 0; at < row.length; at++) if (typeof row[at] === "number") row[at] = data.words[row[at]];
  }
  const counts = `Pools: ${number(data.pools.length)}. Entries: ${number(data.holders.length)}. Audit findings: ${number(data.findingCount)}.`;
  byId("summary").textContent = `${data.cluster} at ${data.made}. ${counts}`;
  showPools(data.pools);
  showMaps(data.maps, data.holders);
  showZones(data.zones);
  showAudit(data);
  showHolders(data.holders);
});
