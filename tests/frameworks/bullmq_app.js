// A BullMQ application. See suite/frameworks.rs for the plan of a test.

const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const QUEUE = "jobs";
const JOB_COUNT = 13;
const LARGE = "0123456789".repeat(20_000);
const sentinels = process.env.SENTINEL_PORTS?.split(",").map((port) => ({
  host: "127.0.0.1",
  port: Number(port),
}));
const options = {
  connection: sentinels ? { sentinels, name: "mymaster" } : { url: process.env.REDIS_URL },
};

/** @type {Record<string, (job: import("bullmq").Job) => Promise<unknown>>} */
const handlers = {
  async hold() {
    fs.writeFileSync("gate-reached", "");
    while (!fs.existsSync("gate-open")) await sleep(50);
  },
  async square(job) {
    await job.updateProgress(50);
    return job.data ** 2;
  },
  async total(job) {
    return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
  },
  async echo(job) {
    return job.data;
  },
  async isDue(job) {
    return Date.now() >= job.timestamp + job.opts.delay;
  },
  async flaky(job) {
    if (job.attemptsMade < 2) throw new Error("not yet");
    return job.attemptsMade;
  },
  async broken() {
    throw new Error("no luck");
  },
};

/** @returns {Promise<void>} */
async function submit() {
  const queue = new Queue(QUEUE, options);
  const flows = new FlowProducer(options);
  await queue.add("square", 12, { jobId: "result" });
  await queue.add("hold", {});
  const children = [1, 2, 3].map((data) => ({ name: "square", queueName: QUEUE, data }));
  await flows.add({ name: "total", queueName: QUEUE, opts: { jobId: "flow" }, children });
  for (const priority of [5, 1, 3]) {
    await queue.add("echo", priority, { jobId: `priority-${priority}`, priority });
  }
  await queue.add("echo", LARGE, { jobId: "large" });
  await queue.add("isDue", {}, { jobId: "delay", delay: 2000 });
  await queue.add("flaky", {}, { jobId: "retries", attempts: 3, backoff: 100 });
  await queue.add("broken", {}, { jobId: "failure", attempts: 2 });
  await Promise.all([queue.close(), flows.close()]);
}

/** @returns {Promise<void>} */
async function work() {
  const worker = new Worker(QUEUE, (job) => handlers[job.name](job), options);
  worker.on("error", console.error);
}

/**
 * Reads the queue's events from their beginning until every job has ended.
 * @returns {Promise<{ended: string[], progressed: number}>}
 */
async function followEvents() {
  const events = new QueueEvents(QUEUE, { ...options, lastEventId: "0" });
  const seen = { ended: [], progressed: 0 };
  events.on("progress", () => seen.progressed++);
  for (const end of ["completed", "failed"]) events.on(end, ({ jobId }) => seen.ended.push(jobId));
  while (seen.ended.length < JOB_COUNT) await sleep(50);
  await events.close();
  return seen;
}

/** @returns {Promise<void>} */
async function report() {
  const { ended, progressed } = await followEvents();
  const queue = new Queue(QUEUE, options);
  for (const id of ["result", "flow", "delay", "retries"]) {
    console.log(`${id}: ${(await queue.getJob(id)).returnvalue}`);
  }
  for (const job of await queue.getFailed()) {
    console.log(`${job.id}: ${job.failedReason} after ${job.attemptsMade}`);
  }
  console.log(`large: ${(await queue.getJob("large")).returnvalue === LARGE}`);
  console.log(`order: ${ended.filter((id) => id.startsWith("priority"))}`);
  console.log(`progress events: ${progressed}`);
  console.log(`completed: ${await queue.getCompletedCount()}, left: ${await queue.count()}`);
  console.log(`workers: ${await queue.getWorkersCount()}`);
  await queue.close();
}

({ submit, work, report })[process.argv[2]]();
