// Adds jobs with BullMQ and works them off. The arguments are the server's URL and the number of jobs.

const { Queue, Worker } = require("bullmq");

const [url, count] = [process.argv[1], Number(process.argv[2])];
const AT_ONCE = 50;
const options = { connection: { url }, defaultJobOptions: { removeOnComplete: true } };

/** @returns {Promise<void>} */
async function main() {
  const queue = new Queue("jobs", options);
  let added = 0;
  const produce = async () => {
    while (added < count) await queue.add("report", { number: added++, text: "x".repeat(100) });
  };
  await Promise.all(Array.from({ length: AT_ONCE }, produce));
  await queue.close();

  const finished = new Set();
  const worker = new Worker("jobs", async (job) => job.data.number, { ...options, concurrency: AT_ONCE });
  worker.on("error", (error) => {
    throw error;
  });
  worker.on("completed", (_, number) => {
    if (finished.add(number).size === count) worker.close();
  });
}

main();
