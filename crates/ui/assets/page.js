// The page's views. The address after # says which: application/view/job.

import { bytes, chart, count, element, planGraph, time, timeline } from "./drawing.js";

const REFRESH_MILLISECONDS = 1000;
const token = new URLSearchParams(location.search).get("token");

async function ask(path, method = "GET") {
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${token}` } });
  if (!response.ok) throw new Error(await response.text());
  return method === "GET" ? response.json() : null;
}

function table(titles, rows, none) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  if (!rows.length) return element("p", { class: "faint" }, none);
  return element("table", {}, line("th", titles), rows.map((cells) => line("td", cells)));
}

const heading = (text) => element("h2", {}, text);
const link = (place, text) => element("a", { href: `#${place}` }, text);
const outcome = (job) => (job.outcome.Failed === undefined ? job.outcome : "Failed");

function progress(job, id, isLive) {
  if (job.outcome !== "Running") return outcome(job);
  if (!isLive) return "Unfinished";
  const cancel = element("button", {}, "Cancel");
  cancel.addEventListener("click", () => ask(`data/${id}/jobs/${job.id}/cancel`, "POST").finally(draw));
  return [element("progress", { value: job.done, max: Math.max(job.tasks, 1) }), " ", cancel];
}

function jobs({ jobs, is_live }, id) {
  const tags = (job) => [...new Set(job.findings.map(({ kind }) => kind))].map((kind) => element("span", { class: "tag" }, kind));
  const row = (job) => [
    job.id,
    link(`${id}/jobs/${job.id}`, job.title || "Job"),
    new Date(job.started / 1000).toLocaleTimeString(),
    time(job.duration),
    `${job.done} of ${job.tasks}`,
    progress(job, id, is_live),
    tags(job),
  ];
  return [table(["Job", "Description", "Started", "Time", "Tasks", "State", "Findings"], jobs.map(row), "No job has run yet.")];
}

function job({ summary, stages }) {
  const hottest = stages.flatMap((stage) => stage.operators).reduce((a, b) => (b.time > a.time ? b : a), { time: 0 });
  const note = (kind, text) => element("p", { class: "finding" }, element("strong", {}, `${kind}. `), text);
  const stage = ({ id, is_on_executors, operators, tasks_done, task_count }) => [
    heading(`Stage ${id}, on ${is_on_executors ? "executors" : "the driver"}: ${tasks_done} of ${task_count} tasks`),
    planGraph(operators, hottest),
  ];
  return [
    element("h1", {}, `Job ${summary.id}: ${summary.title}`),
    element("p", { class: "faint" }, `${outcome(summary)}, ${time(summary.duration)}, with ${time(summary.work)} of work on all cores`),
    ...(summary.outcome.Failed === undefined ? [] : [note("Failed", summary.outcome.Failed)]),
    ...summary.findings.map(({ kind, text }) => note(kind, text)),
    ...stages.flatMap(stage),
    heading("Tasks"),
    timeline(stages.flatMap(({ tasks }) => tasks), summary.started, summary.duration),
  ];
}

function storage({ holdings: { datasets, broadcasts } }) {
  const row = (it) => [
    it.name,
    it.level,
    `${it.cached_partitions} of ${it.partitions}`,
    Object.entries(it.holders).map(([holder, partitions]) => `${holder} (${partitions})`).join(", ") ||
      `${bytes(it.memory_bytes)} in memory, ${it.blocks_on_disk} blocks on disk`,
    it.hits + it.misses ? `${Math.round((100 * it.hits) / (it.hits + it.misses))}%` : "",
  ];
  return [
    table(["Columns", "Level", "Partitions", "Where", "Hit rate"], datasets.map(row), "Nothing is cached."),
    heading("Broadcasts"),
    table(["Size", "Pieces", "Executors"], broadcasts.map((it) => [bytes(it.bytes), it.pieces, it.executors]), "None."),
  ];
}

function executors({ holdings, jobs }) {
  const row = (it) => [it.address, it.cores, it.running_tasks, ...[it.budget_bytes, it.working_bytes, it.cached_bytes].map(bytes)];
  const pool = ([name, own]) => [
    name,
    own[0].weight,
    own.filter((job) => job.outcome === "Running").length,
    time(own.reduce((work, job) => work + job.work, 0)),
  ];
  const pools = [...Map.groupBy(jobs, (job) => job.label.pool ?? "Sessions' own")];
  return [
    table(["Process", "Cores", "Tasks", "Budget", "Queries", "Cache"], holdings.executors.map(row), "None."),
    heading("Pools"),
    table(["Pool", "Weight", "Running jobs", "Work in the listed jobs"], pools.map(pool), "No job has run yet."),
  ];
}

function streams({ batches }) {
  const stateRows = (batch) => batch.stateOperators.reduce((rows, operator) => rows + operator.numRowsTotal, 0);
  const stream = ([id, own]) => [
    heading(`${own[0].name ?? id}, at batch ${own.at(-1).batchId}`),
    chart("Rows in a batch", own.map((batch) => batch.numInputRows), count),
    chart("Time of a batch", own.map((batch) => 1000 * batch.durationMs.triggerExecution), time),
    chart("Rows of state", own.map(stateRows), count),
  ];
  const all = [...Map.groupBy(batches, (batch) => batch.id)];
  return all.length ? all.flatMap(stream) : [element("p", { class: "faint" }, "No stream has run.")];
}

const settings = ({ application }) => [table(["Setting", "Value"], Object.entries(application.settings), "None is set.")];
const VIEWS = { jobs, storage, executors, streams, settings };

async function contents() {
  const [id, view, number] = location.hash.slice(1).split("/");
  if (!id) {
    const all = await ask("api/v1/applications");
    if (all.length === 1) location.replace(`#${encodeURIComponent(all[0].id)}/jobs`);
    const row = ({ id, name, attempts: [run] }) => [link(`${encodeURIComponent(id)}/jobs`, name || id), run.startTime, run.completed ? "Yes" : "No"];
    return [table(["Application", "Started", "Finished"], all.map(row), "The folder has no event log.")];
  }
  const tab = (name) => element("a", { href: `#${id}/${name}`, ...(name === view && { "aria-current": "page" }) }, name[0].toUpperCase() + name.slice(1));
  document.querySelector("nav").replaceChildren(...Object.keys(VIEWS).map(tab));
  if (number) return job(await ask(`data/${id}/jobs/${number}`));
  const overview = await ask(`data/${id}`);
  document.querySelector("#application").textContent = overview.application.name;
  return (Object.hasOwn(VIEWS, view) ? VIEWS[view] : jobs)(overview, id);
}

async function draw() {
  const [trouble, main, place] = [document.querySelector("#trouble"), document.querySelector("main"), location.hash];
  try {
    const next = element("main", {}, await contents());
    // An unchanged page keeps its selection and how far its drawings are scrolled.
    if (place === location.hash && !next.isEqualNode(main)) main.replaceChildren(...next.childNodes);
    trouble.hidden = true;
  } catch (cause) {
    [trouble.hidden, trouble.textContent] = [false, `This view cannot be brought up to date: ${cause.message}`];
  }
}

addEventListener("hashchange", draw);
for (;;) {
  await draw();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
}
