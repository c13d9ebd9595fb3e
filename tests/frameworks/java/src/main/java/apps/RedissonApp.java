package apps;

import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RBlockingQueue;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson's blocking queue, and its delayed queue in front of another. */
final class RedissonApp {
  private RedissonApp() {}

  public static void main(String[] arguments) {
    var config = new Config();
    config.useSingleServer().setAddress("redis://127.0.0.1:" + System.getenv("REDIS_PORT"));
    RedissonClient redisson = Redisson.create(config);

    RBlockingQueue<String> blocking = redisson.getBlockingQueue("blocking");
    consume(blocking).produce(blocking::add);
    delay(redisson, redisson.getBlockingQueue("delayed"));
  }

  // The delayed queue is deprecated, but it is the one that existing applications use.
  @SuppressWarnings("deprecation")
  private static void delay(RedissonClient redisson, RBlockingQueue<String> due) {
    var delayed = redisson.getDelayedQueue(due);
    consume(due).produce(job -> delayed.offer(job, 200, TimeUnit.MILLISECONDS));
  }

  private static Traffic consume(RBlockingQueue<String> queue) {
    var traffic = new Traffic(queue.getName());
    Traffic.repeat(() -> traffic.work(queue.take()));
    return traffic;
  }
}
