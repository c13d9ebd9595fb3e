// A BullMQ application for a full store. See suite/full_frameworks.rs for the plan of a test.

const { randomBytes } = require("node:crypto");
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const SIZES = process.env.JOB_BYTES.split(",").map(Number);
const options = { connection: { url: process.env.REDIS_URL } };

/** @type {(name: string, number: number) => void} */
const note = (name, number) => fs.appendFileSync(name, `${number}\n`);

/** @returns {Promise<void>} */
async function produce() {
  // The usual 10,000 events would by themselves fill the smallest store.
  const queue = new Queue("jobs", { ...options, streams: { events: { maxLen: 100 } } });
  for (let number = 0; !fs.existsSync("stop"); number++) {
    const payload = randomBytes((SIZES[number % SIZES.length] * 3) / 4).toString("base64");
    const delay = number % 11 === 5 ? 1000 : 0;
    try {
      await queue.add("job", { number, payload }, { delay, attempts: 2, backoff: 100, removeOnComplete: true });
      note("accepted", number);
    } catch (error) {
      if (!error.message.includes("is full")) throw error;
      note("refused", number);
      await sleep(5);
    }
  }
  await queue.close();
}

/** @returns {void} */
function work() {
  /** @type {(job: import("bullmq").Job) => Promise<void>} */
  const run = async ({ data: { number }, attemptsMade }) => {
    if (number % 7 === 3 && attemptsMade === 0) throw new Error("not yet");
    note("done", number);
  };
  new Worker("jobs", run, { ...options, concurrency: 2 }).on("error", console.error);
}

({ produce, work })[process.argv[2]]();
