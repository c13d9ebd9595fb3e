// A BullMQ application with a long backlog. See suite/large_backlogs.rs for the plan of a test.

const { createHash } = require("node:crypto");
const { Queue, Worker } = require("bullmq");

// Long names make a short backlog outgrow memory.
const QUEUE = "jobs".padEnd(1000, "s");
const [JOB_COUNT, JOB_BYTES] = [process.env.JOB_COUNT, process.env.JOB_BYTES].map(Number);
const options = { connection: { url: process.env.REDIS_URL } };

/** @type {(number: number) => string} */
const payload = (number) =>
  createHash("shake128", { outputLength: JOB_BYTES / 2 }).update(`${number}`).digest("hex");

/** @returns {Promise<void>} */
async function submit() {
  const queue = new Queue(QUEUE, { ...options, defaultJobOptions: { removeOnComplete: true } });
  for (let first = 0; first < JOB_COUNT; first += 20) {
    const numbers = Array.from({ length: Math.min(20, JOB_COUNT - first) }, (_, i) => first + i);
    await Promise.all(numbers.map((number) => queue.add("check", [number, payload(number)])));
  }
  await queue.close();
}

/** @returns {Promise<void>} */
async function work() {
  const check = async ({ data: [number, text] }) => (text === payload(number) ? number : "damaged");
  const worker = new Worker(QUEUE, check, { ...options, concurrency: 20 });
  let left = JOB_COUNT;
  worker.on("error", console.log);
  worker.on("completed", (_, result) => {
    console.log(`${result}`);
    if (--left === 0) worker.close();
  });
}

({ submit, work })[process.argv[2]]();
