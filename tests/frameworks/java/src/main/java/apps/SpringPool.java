package apps;

import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import org.springframework.context.SmartLifecycle;
import org.springframework.data.redis.connection.RedisListCommands.Direction;
import org.springframework.data.redis.core.ListOperations;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Workers that each keep their job in a list of their own, and finish it before they stop. */
final class SpringPool implements SmartLifecycle {
  private static final String QUEUE = "pool";
  private static final int WORKERS = 2;

  private final ListOperations<String, String> lists;
  private final Traffic traffic = new Traffic(QUEUE);
  private final CountDownLatch stopping = new CountDownLatch(1);
  private final CountDownLatch stopped = new CountDownLatch(WORKERS);
  private volatile boolean running;

  SpringPool(StringRedisTemplate redis) {
    lists = redis.opsForList();
  }

  @Override
  public void start() {
    running = true;
    for (int worker = 0; worker < WORKERS; worker++) {
      String inHand = QUEUE + ":" + worker;
      new Thread(() -> work(inHand)).start();
    }
    traffic.produce(job -> lists.rightPush(QUEUE, job));
  }

  private void work(String inHand) {
    while (running) {
      Traffic.attempt(() -> doNextJob(inHand));
    }
    stopped.countDown();
  }

  private void doNextJob(String inHand) throws InterruptedException {
    // A move whose reply was lost has left its job here.
    String job = lists.getFirst(inHand);
    if (job == null) {
      job = lists.move(QUEUE, Direction.LEFT, inHand, Direction.RIGHT, Duration.ofSeconds(1));
    }
    if (job == null) {
      return;
    }
    // These jobs come from the test, which needs them to be under way when the stop begins.
    if (job.startsWith("long")) {
      traffic.say("started", job);
      stopping.await();
    }
    traffic.work(job);
    lists.remove(inHand, 1, job);
  }

  @Override
  public void stop() {
    running = false;
    stopping.countDown();
    Traffic.attempt(stopped::await);
  }

  @Override
  public boolean isRunning() {
    return running;
  }
}
