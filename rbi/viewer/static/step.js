// Draws one step of an episode: its numbers, its bars and its frame.
import { byId, element, figure, format, row, setText } from "./common.js";

const MOST_BARS = 64;
const LARGE_PIXELS = 300; // Such a picture is shrunk to fit, which needs smoothing.
const POLICIES = { behaviour_policy: "behaviour", policy: "policy", acting_policy: "acting" };
// Any other number that the agent records is shown under its own name.
const ALWAYS_THERE = new Set("step action reward score value return q greedy behaviour_prob weights_version".split(" "));

const isInfo = (name) => name.startsWith("info/"); // Some steps may lack it.
const fixed = (value) => (value == null ? "–" : value.toFixed(Math.abs(value) < 10 ? 3 : 1));

// A bar that starts at `from`. Both ends are shares of the track.
function meter(value, from, to, write = fixed) {
  const fill = element("div", { className: "fill" });
  Object.assign(fill.style, { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` });
  return element("div", { className: "meter" }, element("div", { className: "track" }, fill), write(value));
}

// title: a function from an action to its bar.
function barColumns({ steps, continuous, env_actions, action_low, action_high }, at) {
  if (continuous) {
    const bar = (k) => {
      const [value, low, high] = [env_actions[at][k], action_low[k], action_high[k]];
      const share = (x) => Math.max(0, Math.min(1, (x - low) / (high - low) || 0));
      return meter(value, share(0), share(value), format);
    };
    return { "action, within its bounds": bar };
  }
  const columns = {};
  if (steps.advantage && steps.value) {
    const advantages = steps.advantage[at];
    const allowed = advantages.filter((_, action) => steps.action_mask?.[at][action] ?? true);
    const [low, high] = [Math.min(...allowed), Math.max(...allowed)];
    const share = (action) => (high > low ? 0.06 + (0.94 * (advantages[action] - low)) / (high - low) : 1);
    columns["Q, from worst to best"] = (action) => meter(steps.value[at] + advantages[action], 0, share(action));
  }
  for (const [name, title] of Object.entries(POLICIES)) {
    if (!steps[name] || (name === "policy" && steps.acting_policy)) continue;
    columns[`${title} probability`] = (action) => meter(steps[name][at][action], 0, steps[name][at][action]);
  }
  if (!Object.keys(columns).length) {
    const chance = steps.behaviour_prob?.[at] ?? 1;
    columns.probability = (action) => (action === steps.action[at] ? meter(chance, 0, chance) : "");
  }
  return columns;
}

// A line for each part of the action, with its choices.
function partLines({ steps, part_choices }, at, ended) {
  let place = 0;
  const lines = part_choices.slice(0, MOST_BARS).map((choices, part) => {
    const cells = choices.slice(0, MOST_BARS).map((choice, k) => {
      const state = steps.action_mask?.[at][place + k] === false ? "masked" : k === steps.action[at][part] ? "chosen" : "";
      return element("span", { className: ended ? "choice" : `choice ${state}` }, String(choice));
    });
    place += choices.length;
    return row("td", [`part ${part}`, element("div", {}, ...cells)]);
  });
  return [row("th", ["", "choices"]), ...lines];
}

export function showDecision(episode, at) {
  const { steps } = episode;
  const ended = at >= steps.action.length;
  const last = Math.min(at, steps.action.length - 1);
  const now = (name) => (ended ? undefined : steps[name]?.[at]);
  const many = episode.env_actions[0]?.length > 1;
  const action = figure("action", ended ? episode.ending : now("action_name"), many ? "many" : "");
  action.lastChild.id = "action-name";
  byId("readout").replaceChildren(
    action,
    figure("reward", format(now("reward"))),
    figure("score", format(steps.score[last])),
    figure("value", fixed(now("value"))),
    figure("return", fixed(now("return"))),
    ...(episode.first_weights_version === episode.weights_version ? [] : [figure("weights", now("weights_version") ?? "–")]),
    ...Object.keys(steps)
      .filter((name) => !ALWAYS_THERE.has(name) && (isInfo(name) || typeof steps[name][0] === "number"))
      .sort((a, b) => b.length - a.length) // The first column is the widest.
      .map((name) => figure(isInfo(name) ? name : name.replaceAll("_", " "), format(now(name)))),
  );
  if (last < 0) return byId("actions").replaceChildren();
  if (episode.part_choices) return byId("actions").replaceChildren(...partLines(episode, last, ended));
  const columns = barColumns(episode, last);
  const names = episode.continuous
    ? episode.action_low.map((low, k) => `${k}: ${format(low)} to ${format(episode.action_high[k])}`)
    : episode.action_names;
  const isMasked = (k) => now("action_mask")?.[k] === false;
  const listed = [...names.keys()].filter((k) => names.length <= MOST_BARS || !isMasked(k));
  const lines = listed.slice(0, MOST_BARS).map((k) => {
    const cell = (bar) => (ended ? "" : isMasked(k) ? "masked" : bar(k));
    const line = row("td", [names[k], ...Object.values(columns).map(cell)]);
    line.className = k === now("action") ? "chosen" : isMasked(k) ? "masked" : "";
    return line;
  });
  byId("actions").replaceChildren(row("th", ["", ...Object.keys(columns)]), ...lines);
}

// A frame is { strip, at, height }: one picture of a filmstrip. Or it is { note }, which says why there is none.
export function showFrame({ strip, at, height = 0, note }) {
  setText("frame-note", note);
  const canvas = byId("frame");
  Object.assign(canvas, { hidden: !strip, width: strip?.width ?? 0, height });
  canvas.classList.toggle("large", canvas.width > LARGE_PIXELS);
  if (strip) canvas.getContext("2d").drawImage(strip, 0, -at * height);
}
