package example;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import example.LeasedQueue.Claim;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.context.SmartLifecycle;

/** A bounded pool with heartbeats for long jobs. When the context closes, it finishes its jobs. */
final class LeasedWorker implements SmartLifecycle {
  /** Does a job, which has failed if this throws. A job may come more than once. */
  interface Handler {
    void handle(String job) throws Exception;
  }

  private static final Logger LOG = LoggerFactory.getLogger(LeasedWorker.class);

  private final LeasedQueue queue;
  private final int threads;
  private final Handler handler;
  private final CountDownLatch stopped;
  // A scheduler of Spring's would stop with the context, while the last jobs still need heartbeats.
  private final ScheduledExecutorService heartbeats = Executors.newSingleThreadScheduledExecutor();
  private volatile boolean running;

  LeasedWorker(LeasedQueue queue, int threads, Handler handler) {
    this.queue = queue;
    this.threads = threads;
    this.handler = handler;
    stopped = new CountDownLatch(threads);
  }

  @Override
  public void start() {
    running = true;
    for (int index = 0; index < threads; index++) {
      new Thread(this::work, "worker-" + index).start();
    }
  }

  /** Only a free thread claims a job. The rest stay ready for other workers. */
  private void work() {
    try {
      while (running) {
        try {
          queue.claim().ifPresent(this::process);
        } catch (RuntimeException error) {
          // A job that was claimed returns when its lease ends.
          LOG.warn("cannot use the queue: {}", error.toString());
          LockSupport.parkNanos(MILLISECONDS.toNanos(500));
        }
      }
    } finally {
      stopped.countDown();
    }
  }

  private void process(Claim claim) {
    if (!(handle(claim) ? queue.acknowledge(claim) : queue.reject(claim))) {
      LOG.warn("the lease on '{}' had ended, so the job may run again", claim.job());
    }
  }

  /** Does a job while its lease is extended three times in each term, and says if that worked. */
  private boolean handle(Claim claim) {
    long period = queue.lease().toMillis() / 3;
    var heartbeat = heartbeats.scheduleAtFixedRate(() -> beat(claim), period, period, MILLISECONDS);
    try {
      handler.handle(claim.job());
      return true;
    } catch (Exception error) {
      LOG.warn("attempt {} at '{}' failed: {}", claim.attempt(), claim.job(), error.toString());
      return false;
    } finally {
      heartbeat.cancel(false);
    }
  }

  private void beat(Claim claim) {
    try {
      queue.extend(claim);
    } catch (RuntimeException error) {
      // If this escaped, the executor would cancel the later heartbeats.
      LOG.warn("cannot extend the lease on '{}': {}", claim.job(), error.toString());
    }
  }

  /** Spring calls this before it stops the connection factory, which is in an earlier phase. */
  @Override
  public void stop() {
    running = false;
    try {
      stopped.await();
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
    }
    heartbeats.shutdown();
  }

  @Override
  public boolean isRunning() {
    return running;
  }
}
